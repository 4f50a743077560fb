// The transfer and merge kernels. Their bodies are portable; a team of lanes is part of one warp.
// Each lets the next kernel start at once, and itself waits for the last before it reads anything.
#pragma once

#include "ops/merge/problem.h"
#include "ops/transfer/lanes.h"
#include "tile/small_kernel.h"

namespace foveal::cuda {

struct WarpTeam {
  /// Into L2, which every write passes through: what it fetches cannot go stale.
  static FOVEAL_INLINE void prefetch(const void* address) { prefetch_to_l2(address); }
  static FOVEAL_INLINE void wait_for_inputs() { wait_for_earlier_kernels(); }

  static FOVEAL_INLINE u32 maximum(u32 value, i32 lanes) {
    const u32 first = threadIdx.x & 31U & ~static_cast<u32>(lanes - 1);
    const u32 members = 0xFFFFFFFFU >> (32 - lanes) << first;
    for (i32 distance = 1; distance < lanes; distance *= 2) {
      value = greater(value, from_teammate(members, value, distance));
    }
    return value;
  }
};

struct LaneIndex {
  u32 team;
  i32 lane;
};

FOVEAL_INLINE LaneIndex enter_lane(i32 lane_bits) {
  const LaneIndex index{blockIdx.x * (blockDim.x >> lane_bits) + (threadIdx.x >> lane_bits),
                        static_cast<i32>(threadIdx.x & ((1U << lane_bits) - 1))};
  admit_next_kernel();
  return index;
}

template <TransferConfig kConfig, i32 kConstants>
FOVEAL_INLINE void transfer(const TransferParams<kConstants>& p) {
  const LaneIndex index = enter_lane(p.grid.lane_bits);
  if (index.team >= p.grid.teams) return;
  TransferLane<kConfig, WarpTeam>::run(p.transfer, p.grid, p.constants, index.team, index.lane);
}

template <MergeConfig kConfig>
FOVEAL_INLINE void merge(const MergeParams& p) {
  const LaneIndex index = enter_lane(p.lane_bits);
  if (index.team >= p.merge.rows()) return;
  MergeLane<kConfig, WarpTeam>::run(p, index.team, index.lane);
}

}  // namespace foveal::cuda
