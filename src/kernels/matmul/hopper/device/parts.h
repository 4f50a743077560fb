// The float32 parts of split tiles, and two ways to sum them in the same launch. Neither waits for
// a block that may not be resident.
//
// A slot holds registers as they lie, so every access is a coalesced 16 bytes: for each block of
// 64 rows in the cluster's tile, each group of 8 columns, and each thread, one quad.
#pragma once

#include "kernels/matmul/hopper/device/block_work.h"
#include "tile/sm80/counter.h"
#include "tile/sm90/layers.h"

namespace foveal::cuda::matmul {

/// x + -0 is x for every x, which +0 is not for -0.
inline constexpr float kNothing = -0.0F;

FOVEAL_INLINE float4 load_quad_if(bool present, const float4* quad) {
  return present ? __ldcg(quad) : float4{kNothing, kNothing, kNothing, kNothing};
}

FOVEAL_INLINE void add_quad(float* sums, const float4& quad) {
  sums[0] += quad.x;
  sums[1] += quad.y;
  sums[2] += quad.z;
  sums[3] += quad.w;
}

/// Joins the sums of the blocks that split a tile's steps: true where they end up.
template <Config kConfig>
FOVEAL_INLINE bool merge_in_cluster(Sums<kConfig>& sums, u32 shared, i32 warpgroup) {
  constexpr i32 kInBlock = kConfig.columns / 2;
  const Layers<kConfig.cluster_depth, kConfig.cluster_tiles(), kConfig.accumulators()> layers{
      shared + kConfig.inboxes_offset(), shared + kConfig.deliveries_offset()};
  return layers.merge(warpgroup,
                      [&](i32 i) -> float& { return sums[i / kInBlock].r[i % kInBlock]; });
}

/// One warpgroup's rows of one item.
template <Config kConfig>
class Part {
 public:
  FOVEAL_INLINE Part(const Params& p, const WorkItem& item, i32 warpgroup)
      : p_(p),
        item_(item),
        member_(tile_in_cluster<kConfig>() * kConfig.warpgroups() + warpgroup),
        warpgroup_{1U + warpgroup} {}

  /// Before the item's steps, which hide its latency.
  FOVEAL_INLINE void announce() const {
    if (thread_in_warpgroup() == 0) counter().start();
  }

  FOVEAL_INLINE void store(const Sums<kConfig>& sums) const {
    float4* to = slot(item_.part);
#pragma unroll
    for (i32 quad = 0; quad < kQuads; ++quad) {
      const float* r = sums[quad / kQuadsAcross].r + quad % kQuadsAcross * 4;
      __stcg(to + quad * kWarpgroupThreads, float4{r[0], r[1], r[2], r[3]});
    }
  }

  /// True for the last part to finish, whose `sums` are then the whole tile's.
  FOVEAL_INLINE bool merge(Sums<kConfig>& sums) const {
    const bool leads = thread_in_warpgroup() == 0;
    // The first two parts commute, so either can start the fixed order from its registers.
    const bool keeps_own = kConfig.merge == MatmulMerge::in_any_order || item_.part <= 1;
    // Stream-K reaches a tile's first part last, and then that part need not be stored.
    const bool may_be_last = item_.part == 0 && item_.tile >= p_.partition.listed_tiles;
    if (!may_be_last || !warpgroup_.any(leads && counter().arrive_if_last(item_.parts))) {
      store(sums);
      warpgroup_.sync();
      if (!warpgroup_.any(leads && counter().arrive(item_.parts))) return false;
    }
    if (!keeps_own) {
#pragma unroll
      for (auto& block : sums) block.fill(kNothing);
    }
    add_parts(sums, keeps_own ? item_.part : item_.parts);
    return true;
  }

 private:
  static constexpr i32 kQuadsAcross = kConfig.columns / 8;
  static constexpr i32 kQuads = kConfig.row_blocks() * kQuadsAcross;
  /// Small tiles load several parts at once, to pay L2's latency less often.
  static constexpr i32 kPartsAtOnce = greater(8 / kQuads, 1);

  FOVEAL_INLINE void add_parts(Sums<kConfig>& sums, i32 skipped) const {
    const i32 count = item_.parts - (skipped < item_.parts ? 1 : 0);
#pragma unroll 1
    for (i32 first = 0; first < count; first += kPartsAtOnce) {
#pragma unroll
      for (i32 i = 0; i < kPartsAtOnce; ++i) {
        const float4* from = slot(first + i + (first + i >= skipped ? 1 : 0));
#pragma unroll
        for (i32 quad = 0; quad < kQuads; ++quad) {
          add_quad(sums[quad / kQuadsAcross].r + quad % kQuadsAcross * 4,
                   load_quad_if(i == 0 || first + i < count, from + quad * kWarpgroupThreads));
        }
      }
    }
  }

  FOVEAL_INLINE float4* slot(i32 part) const {
    return static_cast<float4*>(p_.slots) + i64{item_.slot(part)} * kConfig.slot_quads() +
           member_ * kQuads * kWarpgroupThreads + thread_in_warpgroup();
  }

  FOVEAL_INLINE Counter counter() const {
    return {p_.counters + item_.counter * kConfig.tile_counters() + member_, p_.counter_tag};
  }

  const Params& p_;
  const WorkItem& item_;
  i32 member_;  ///< Of the cluster's warpgroups.
  NamedBarrier<kWarpgroupThreads> warpgroup_;
};

}  // namespace foveal::cuda::matmul
