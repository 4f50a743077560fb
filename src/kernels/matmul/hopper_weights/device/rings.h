// The kernel's jobs, shared memory and barriers.
#pragma once

#include "kernels/matmul/hopper_weights/config.h"
#include "tile/sm80/lanes.h"
#include "tile/sm90/pipeline.h"
#include "tile/sm90/ptx/cluster.h"
#include "tile/sm90/shared_tile.h"

extern __shared__ __align__(1024) unsigned char weights_memory[];

namespace foveal::cuda::weighing {

using Config = HopperWeightsConfig;
using Params = HopperWeightsParams;

struct Job {
  GroupTile at;  ///< Of this block. It has no rows after the last job.
  WorkItem item;
};

/// Which of b's columns is a block's column `own`. It may lie past the end.
template <Config kConfig>
FOVEAL_INLINE int column_in_b(const MatmulProblem& p, const MatmulTile& tile, int own) {
  if constexpr (!kConfig.gated()) return tile.column + own;
  return tile.column + own / 64 * 32 + own % 32 + own / 32 % 2 * (p.n / 2);
}

template <Config kConfig>
FOVEAL_INLINE int rank_of_block() {
  return kConfig.cluster > 1 ? static_cast<int>(blockIdx.x % kConfig.cluster) : 0;
}

template <Config kConfig>
struct PostedScales {
  float* rows;  ///< See in_lane_order().

  FOVEAL_INLINE float* columns() const { return rows + kConfig.row_scale_words(); }
  FOVEAL_INLINE u32* zeros() const { return reinterpret_cast<u32*>(columns()) + Config::kColumns; }
};

template <Config kConfig>
struct Rings {
  using JobRing = Pipeline<Config::kJobSlots>;
  using ScaleRing = Pipeline<2>;
  using StepRing = Pipeline<kConfig.stages>;

  FOVEAL_INLINE static void init() {
    constexpr int kWarps = 4 * Config::kWarpgroups;
    jobs().init(1, kWarps + (kConfig.scales_steps() ? Config::kScaleWarps : 0));
    steps().init(1, kWarps * kConfig.cluster);
    if constexpr (kConfig.scales_steps()) scales().init(Config::kScaleWarps, kWarps);
#pragma unroll
    for (int w = 0; kConfig.layers > 1 && w < Config::kWarpgroups; ++w) {
      Barrier{deliveries() + w * Barrier::kBytes}.init(1);
    }
    fence_barrier_init();
  }

  FOVEAL_INLINE static JobRing jobs() { return {address_in_shared(control().jobs)}; }
  FOVEAL_INLINE static StepRing steps() { return {address_in_shared(control().steps)}; }
  FOVEAL_INLINE static ScaleRing scales() { return {address_in_shared(control().scales)}; }
  FOVEAL_INLINE static u32 deliveries() { return address_in_shared(control().deliveries); }
  FOVEAL_INLINE static Job& job(u32 slot) { return control().job[slot]; }

  FOVEAL_INLINE static auto a(u32 stage) {
    return SharedTile<kConfig.a_shape()>{address_in_shared(weights_memory) +
                                         stage * kConfig.stage_bytes()};
  }
  FOVEAL_INLINE static u32 b_address(u32 stage) { return a(stage)[1].address; }
  FOVEAL_INLINE static auto b(u32 stage) { return SharedTile<kConfig.b_shape()>{b_address(stage)}; }

  /// Of one of the steps in a stage of the scales' ring.
  FOVEAL_INLINE static PostedScales<kConfig> posted(u32 stage, int step) {
    return {reinterpret_cast<float*>(weights_memory + kConfig.scales_offset()) +
            (stage * Config::kScaledSteps + step) * kConfig.scale_words()};
  }
  FOVEAL_INLINE static float* staging(int warpgroup) {
    return reinterpret_cast<float*>(weights_memory + kConfig.staging_offset()) +
           warpgroup * kConfig.staged_rows() * Config::kResultPitch;
  }

 private:
  struct Control {
    u8 jobs[JobRing::kBytes];
    u8 steps[StepRing::kBytes];
    u8 scales[ScaleRing::kBytes];
    u8 deliveries[Config::kWarpgroups * Barrier::kBytes];
    Job job[Config::kJobSlots];
  };
  static_assert(sizeof(Control) <= Config::kControlBytes);

  FOVEAL_INLINE static Control& control() {
    return *reinterpret_cast<Control*>(weights_memory + kConfig.control_offset());
  }
};

template <Config kConfig, class Work>
FOVEAL_INLINE void for_each_job(Work work) {
  for (auto jobs = Rings<kConfig>::jobs();; release(jobs)) {
    jobs.wait_filled();
    const Job& job = Rings<kConfig>::job(jobs.stage);
    if (warp_uniform(job.at.rows) == 0) return;
    work(job);
  }
}

}  // namespace foveal::cuda::weighing
