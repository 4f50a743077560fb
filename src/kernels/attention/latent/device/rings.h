// The latent kernel's shared memory and barriers.
#pragma once

#include "kernels/attention/latent/config.h"
#include "tile/sm80/lanes.h"
#include "tile/sm90/pipeline.h"
#include "tile/sm90/ptx/cluster.h"
#include "tile/sm90/warp_rows.h"

extern __shared__ __align__(1024) unsigned char latent_memory[];

namespace foveal::cuda::latent {

using Config = LatentConfig;
using Params = LatentParams;
using Job = LatentJob;

/// A bit for each key of a step.
struct alignas(16) StepNote {
  u32 present[2];  ///< It was loaded.
  u32 open[2];     ///< Every row admits it, too.
};

/// What the scores' warpgroup tells the other two of a row, with a step's weights.
struct RowFactors {
  float kept;     ///< For what was summed before.
  float closing;  ///< In the last step: from the sum to the result.
};

/// Queries, keys and values all pass through the same two rings: their tails through one, and the
/// rest through the other.
template <Config kConfig>
struct Rings {
  using JobRing = Pipeline<3>;
  using StageRing = Pipeline<Config::kStages>;
  using TailRing = Pipeline<Config::kTailStages>;
  static constexpr u32 kValueWarps = 8;

  FOVEAL_INLINE static void init() {
    jobs().init(1, 2 + 4 + kValueWarps);
    stages().init(2 * kArrivalsOfCopies, kValueWarps * kConfig.cluster);
    tails().init(2 * kArrivalsOfCopies, kValueWarps * kConfig.cluster);
#pragma unroll
    for (u32 stage = 0; stage < Config::kStages; ++stage) weighed(stage).init(4);
    fence_barrier_init();
  }

  FOVEAL_INLINE static JobRing jobs() { return {address_in_shared(control().jobs)}; }
  FOVEAL_INLINE static StageRing stages() { return {address_in_shared(control().stages)}; }
  FOVEAL_INLINE static TailRing tails() { return {address_in_shared(control().tails)}; }
  /// Its phases keep step with the stage's.
  FOVEAL_INLINE static Barrier weighed(u32 stage) {
    return {address_in_shared(control().weighed) + stage * Barrier::kBytes};
  }
  /// Among a warpgroup's own warps.
  FOVEAL_INLINE static NamedBarrier<128> own_warps(int warpgroup) {
    return {static_cast<u32>(warpgroup)};
  }

  FOVEAL_INLINE static Job& job(u32 slot) { return control().job[slot]; }
  FOVEAL_INLINE static StepNote& note(u32 stage) { return control().note[stage]; }
  FOVEAL_INLINE static RowFactors* factors(u32 stage) { return control().factors[stage]; }

  FOVEAL_INLINE static auto body(u32 stage) { return tiles<Config::kBodyChannels>(0)[stage]; }
  FOVEAL_INLINE static auto tail(u32 stage) {
    return tiles<Config::kTailChannels>(kConfig.tails_offset())[stage];
  }
  /// Once a step's scores are formed, its weights take this place.
  FOVEAL_INLINE static auto rotary(u32 stage) {
    return tiles<Config::kRotaryChannels>(kConfig.rotary_offset())[stage];
  }
  /// An e4m3 row lands in the first half of its own place, with its scales after it.
  FOVEAL_INLINE static auto narrow(u32 stage) {
    return SharedTile<kConfig.shape(Config::kValueChannels / 2)>{body(stage).address};
  }
  FOVEAL_INLINE static u32 scales(u32 stage, int row) {
    return body(stage).chunk_address(row, Config::kValueChannels / 16);
  }
  /// What the registers do not hold of the queries.
  FOVEAL_INLINE static auto query_tail() { return tail(Config::kTailStages); }
  FOVEAL_INLINE static auto query_rotary() { return rotary(Config::kStages); }

 private:
  struct Control {
    u8 jobs[JobRing::kBytes];
    u8 stages[StageRing::kBytes];
    u8 tails[TailRing::kBytes];
    u8 weighed[Config::kStages * Barrier::kBytes];
    Job job[3];
    StepNote note[Config::kStages];
    RowFactors factors[Config::kStages][Config::kRows];
  };
  static_assert(sizeof(Control) <= Config::kControlBytes);

  template <int kChannels>
  FOVEAL_INLINE static auto tiles(u32 offset) {
    return SharedTile<kConfig.shape(kChannels)>{address_in_shared(latent_memory) + offset};
  }
  FOVEAL_INLINE static Control& control() {
    return *reinterpret_cast<Control*>(latent_memory + kConfig.control_offset());
  }
};

template <Config kConfig, class Work>
FOVEAL_INLINE void for_each_job(Work work) {
  for (auto jobs = Rings<kConfig>::jobs();; release(jobs)) {
    jobs.wait_filled();
    const Job& job = Rings<kConfig>::job(jobs.stage);
    const int steps = warp_uniform(job.steps);
    if (steps == 0) return;
    work(job, steps);
  }
}

template <Config kConfig>
FOVEAL_INLINE int first_row_of_block() {
  return kConfig.cluster > 1 ? static_cast<int>(blockIdx.x % kConfig.cluster) * Config::kRows : 0;
}

}  // namespace foveal::cuda::latent
