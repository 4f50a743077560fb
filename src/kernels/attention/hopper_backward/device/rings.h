// The backward kernel's jobs, shared memory and barriers.
#pragma once

#include "kernels/attention/hopper_backward/config.h"
#include "tile/sm80/lanes.h"
#include "tile/sm90/pipeline.h"
#include "tile/sm90/ptx/cluster.h"
#include "tile/sm90/warp_rows.h"

extern __shared__ __align__(1024) unsigned char backward_memory[];

namespace foveal::cuda::backward {

using Config = HopperBackwardConfig;
using Params = HopperBackwardParams;

/// One tile. It comes with the block's own rows.
struct alignas(16) Job {
  i32 steps;     ///< Negative after the last job.
  i32 head;      ///< Of the own rows.
  Range stored;  ///< The own rows, whose gradients are written.
  Range valid;   ///< Those of them that belong to the sequence.
  Range others;  ///< The other side's rows that any of them meets.
  i32 origin;    ///< Where the lowest step starts.
  Sequence sequence;
};

/// What a step is to one warpgroup.
enum class Step : u32 {
  idle,     ///< No pair is admitted.
  plain,    ///< Every pair is, and only the scale comes between a product and its score.
  bounded,  ///< The same, for the pairs that lie within each row's reach.
  careful,  ///< Any other.
};

/// Whether the build has a rule that makes steps careful.
template <Config kConfig>
inline constexpr bool kNeedsCare =
    kConfig.mask != Scalar::none || kConfig.scores.softcap || kConfig.scores.alibi ||
    kConfig.scores.narrows_keys != 0 || kConfig.scores.score_mod != 0 ||
    kConfig.scores.mask_mod != 0 || kConfig.scores.dropout != 0;

struct alignas(16) StepNote {
  i32 first;  ///< The other side's row.
  i32 head;   ///< Of the queries.
  u32 kinds;  ///< A byte for each warpgroup.
};

template <Config kConfig, int kRows>
struct TilePair {
  u32 address;

  FOVEAL_INLINE auto scored() const { return SharedTile<kConfig.scored_shape(kRows)>{address}; }
  FOVEAL_INLINE auto pulled() const {
    return SharedTile<kConfig.pulled_shape(kRows)>{scored()[1].address};
  }
};

template <Config kConfig>
struct Rings {
  using JobRing = Pipeline<kConfig.own_stages>;
  using StepRing = Pipeline<kConfig.stages>;

  FOVEAL_INLINE static void init() {
    jobs().init(kArrivalsOfCopies, 4 * kConfig.warpgroups);
    steps().init(kArrivalsOfCopies, 4 * kConfig.warpgroups);
    fence_barrier_init();
  }

  FOVEAL_INLINE static JobRing jobs() { return {address_in_shared(control().jobs)}; }
  FOVEAL_INLINE static StepRing steps() { return {address_in_shared(control().steps)}; }
  FOVEAL_INLINE static NamedBarrier<256> turn(int group) { return {static_cast<u32>(1 + group)}; }

  FOVEAL_INLINE static Job& job(u32 stage) { return control().job[stage]; }
  FOVEAL_INLINE static StepNote& note(u32 stage) { return control().note[stage]; }
  /// A step's FoldedTerms, as in_lane_order() has them.
  FOVEAL_INLINE static float* shifts(u32 stage) {
    return reinterpret_cast<float*>(backward_memory + kConfig.terms_offset()) +
           2 * stage * kConfig.step;
  }
  FOVEAL_INLINE static float* baselines(u32 stage) { return shifts(stage) + kConfig.step; }

  FOVEAL_INLINE static TilePair<kConfig, Config::kWarpgroupRows> own(u32 stage, int group) {
    return {address_in_shared(backward_memory) +
            (stage * kConfig.warpgroups + group) * kConfig.own_bytes()};
  }
  FOVEAL_INLINE static TilePair<kConfig, kConfig.step> other(u32 stage) {
    return {address_in_shared(backward_memory) + kConfig.steps_offset() +
            stage * kConfig.pair_bytes(kConfig.step)};
  }

 private:
  struct Control {
    u8 jobs[JobRing::kBytes];
    u8 steps[StepRing::kBytes];
    Job job[kConfig.own_stages];
    StepNote note[kConfig.stages];
  };
  static_assert(sizeof(Control) <= Config::kControlBytes);

  FOVEAL_INLINE static Control& control() {
    return *reinterpret_cast<Control*>(backward_memory + kConfig.control_offset());
  }
};

/// Whether a tile of queries has a row that is_coarse(). Its keys then pass twice. The loader and
/// each computing warp ask, and get the same answer.
template <Config kConfig>
FOVEAL_INLINE bool needs_refining(const AttentionProblem& p, const Job& job) {
  const Sequence& s = job.sequence;
  bool coarse = false;
#pragma unroll
  for (int row = 0; row < kConfig.rows(); row += Warp::kLanes) {
    const int query = lesser(job.stored.begin + row + lane_index(), job.stored.end - 1);
    const float lse =
        read_element<float>(p.lse.data, p.lse.offset(s.batch, job.head, s.q_base + query));
    coarse |= is_coarse(row_gradient(lse, 0, 0));
  }
  return __any_sync(kFullWarp, coarse);
}

}  // namespace foveal::cuda::backward
