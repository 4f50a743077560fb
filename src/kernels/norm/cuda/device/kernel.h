// RMSNorm's kernel. Its body is portable; a team is part of one warp, or a whole block.
#pragma once

#include "ops/norm/problem.h"
#include "tile/small_kernel.h"

namespace foveal::cuda {

struct BlockTeam : WarpTeam {
  static FOVEAL_INLINE float sum(float value, i32 lanes) {
    if (lanes <= 32) return WarpTeam::sum(value, lanes);
    // Apart, since a constant count of lanes unrolls.
    value = WarpTeam::sum(value, 32);
    __shared__ float of_warp[NormConfig::kMostLanes / 32];
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    const i32 warp = static_cast<i32>(threadIdx.x % 32);
    return WarpTeam::sum(warp < lanes / 32 ? of_warp[warp] : 0.0F, 32);
  }
};

template <NormConfig kConfig>
FOVEAL_INLINE void normalise(const NormParams& p) {
  admit_next_kernel();
  const LaneIndex index = lane_in_team(p.lane_bits);
  if (index.team >= p.norm.rows) return;
  NormLane<kConfig, BlockTeam>::run(p, index.team, index.lane);
}

}  // namespace foveal::cuda
