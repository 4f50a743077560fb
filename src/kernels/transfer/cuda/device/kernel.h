// The transfer and merge kernels. Their bodies are portable; a team of lanes is part of one warp.
// Each lets the next kernel start at once, and itself waits for the last before it reads anything.
#pragma once

#include "ops/merge/problem.h"
#include "ops/transfer/lanes.h"
#include "tile/small_kernel.h"

namespace foveal::cuda {

template <TransferConfig kConfig, i32 kConstants>
FOVEAL_INLINE void transfer(const TransferParams<kConstants>& p) {
  admit_next_kernel();
  const LaneIndex index = lane_in_team(p.grid.lane_bits);
  if (index.team >= p.grid.teams) return;
  TransferLane<kConfig, WarpTeam>::run(p.transfer, p.grid, p.constants, index.team, index.lane);
}

template <MergeConfig kConfig>
FOVEAL_INLINE void merge(const MergeParams& p) {
  admit_next_kernel();
  const LaneIndex index = lane_in_team(p.lane_bits);
  if (index.team >= p.merge.rows()) return;
  MergeLane<kConfig, WarpTeam>::run(p, index.team, index.lane);
}

}  // namespace foveal::cuda
