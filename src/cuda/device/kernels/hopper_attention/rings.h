// The prefill kernel's shared memory, and the jobs that its roles pass through it.
#pragma once

#include "cuda/device/ptx/cluster.h"
#include "cuda/device/tile/counter.h"
#include "cuda/device/tile/lanes.h"
#include "cuda/device/tile/pipeline.h"
#include "cuda/device/tile/shared_tile.h"
#include "portable/configs/hopper_attention.h"

extern __shared__ __align__(1024) unsigned char prefill_memory[];

namespace foveal::cuda::prefill {

using Config = HopperAttentionConfig;
using Params = HopperAttentionParams;

/// A work item with its tile. Its steps run from the last keys to the first, so that the blocks
/// which need masking come first.
struct Job {
  Sequence sequence;
  i32 head;
  i32 kv_head;
  Range queries;  ///< From this block's first to the tile's last.
  i32 top_key;    ///< The first key of the step that runs first.
  i32 steps;      ///< Negative when there are no more jobs.
  WorkItem item;
};

template <Config kConfig>
FOVEAL_INLINE int block_rank() {
  return kConfig.cluster > 1 ? static_cast<int>(rank_in_cluster()) : 0;
}

/// The counter on which one computing warp of each part of a split tile arrives.
template <Config kConfig>
FOVEAL_INLINE Counter merge_counter(const Params& params, const WorkItem& item, int warp) {
  const i64 block = i64{item.counter} * kConfig.cluster + block_rank<kConfig>();
  return {params.counters + 1 + block * kConfig.warps() + warp, params.counter_tag};
}

template <Config kConfig>
class Rings {
 public:
  using JobRing = Pipeline<Config::kJobSlots>;
  using QueryRing = Pipeline<kConfig.q_stages>;
  using KeyRing = Pipeline<kConfig.kv_stages>;
  using MaskRing = Pipeline<greater(kConfig.mask_stages, 1)>;

  FOVEAL_INLINE Rings() : base_(address_in_shared(prefill_memory)) {}

  FOVEAL_INLINE void init() const {
    jobs().init(1, kConfig.warps() + (kConfig.mask_stages > 0 ? 3 : 2));
#pragma unroll
    for (int group = 0; group < kConfig.warpgroups; ++group) queries(group).init(1, 4);
    keys().init(1, kConfig.warps() * kConfig.cluster);
    values().init(1, kConfig.warps() * kConfig.cluster);
    if constexpr (kConfig.mask_stages > 0) masks().init(1, kConfig.warps());
    if constexpr (kConfig.ragged) edge_loaded().init(1);
    job_wanted().init(1);
    fence_barrier_init();
  }

  FOVEAL_INLINE JobRing jobs() const { return {address_in_shared(control().jobs)}; }
  FOVEAL_INLINE QueryRing queries(int group) const {
    return {address_in_shared(control().queries) + group * QueryRing::kBytes};
  }
  FOVEAL_INLINE KeyRing keys() const { return {address_in_shared(control().keys)}; }
  FOVEAL_INLINE KeyRing values() const { return {address_in_shared(control().values)}; }
  FOVEAL_INLINE MaskRing masks() const { return {address_in_shared(control().masks)}; }
  /// A block of V that must be cleaned before the warpgroups see it has landed.
  FOVEAL_INLINE Barrier edge_loaded() const { return {address_in_shared(control().edge_loaded)}; }
  /// The present job is nearly loaded: time to draw the next.
  FOVEAL_INLINE Barrier job_wanted() const { return {address_in_shared(control().job_wanted)}; }

  FOVEAL_INLINE Job& job(u32 stage) const { return control().job[stage]; }
  /// Whether a stage of K has keys with bad table entries.
  FOVEAL_INLINE bool& has_holes(u32 stage) const { return control().has_holes[stage]; }

  FOVEAL_INLINE auto q(int group, u32 stage) const {
    return SharedTile<kConfig.q_shape()>{base_}[stage * kConfig.warpgroups + group];
  }
  FOVEAL_INLINE auto k(u32 stage) const {
    return SharedTile<kConfig.k_shape()>{base_ + kConfig.k_offset()}[stage];
  }
  FOVEAL_INLINE auto v(u32 stage) const {
    return SharedTile<kConfig.v_shape()>{base_ + kConfig.v_offset()}[stage];
  }
  FOVEAL_INLINE auto mask(int group, u32 stage) const {
    const SharedTile<kConfig.mask_shape()> first{base_ + kConfig.mask_offset()};
    return first[stage * kConfig.warpgroups + group];
  }

  template <class T>
  FOVEAL_INLINE T& at(u32 address) const {
    return *reinterpret_cast<T*>(prefill_memory + (address - base_));
  }

 private:
  struct Control {
    u8 jobs[JobRing::kBytes];
    u8 queries[kConfig.warpgroups * QueryRing::kBytes];
    u8 keys[KeyRing::kBytes];
    u8 values[KeyRing::kBytes];
    u8 masks[MaskRing::kBytes];
    u8 edge_loaded[Barrier::kBytes];
    u8 job_wanted[Barrier::kBytes];
    Job job[Config::kJobSlots];
    bool has_holes[kConfig.kv_stages];
  };
  static_assert(sizeof(Control) <= Config::kControlBytes);

  FOVEAL_INLINE static Control& control() {
    return *reinterpret_cast<Control*>(prefill_memory + kConfig.control_offset());
  }

  u32 base_;
};

/// Hands a ring's stage back, once the whole warp is done with it.
template <u32 kStages>
FOVEAL_INLINE void release(Pipeline<kStages>& ring) {
  __syncwarp();
  if (elect_one()) ring.emptied().arrive();
  ring.advance();
}

}  // namespace foveal::cuda::prefill
