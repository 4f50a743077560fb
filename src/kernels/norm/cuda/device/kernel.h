// RMSNorm's kernel. Its body is portable; a team is part of one warp, or a whole block.
#pragma once

#include "ops/norm/problem.h"
#include "tile/small_kernel.h"

namespace foveal::cuda {

struct BlockTeam : WarpTeam {
  /// The next kernel starts while this one works, if it has not yet.
  static FOVEAL_INLINE void wait_for_inputs() {
    wait_for_earlier_kernels();
    admit_next_kernel();
  }

  static FOVEAL_INLINE float sum(float value, i32 lanes) {
    value = WarpTeam::sum(value, lesser(lanes, 32));
    if (lanes <= 32) return value;
    __shared__ float of_warp[NormConfig::kMostLanes / 32];
    if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = value;
    __syncthreads();
    return WarpTeam::sum(of_warp[threadIdx.x & (lanes / 32 - 1)], lanes / 32);
  }
};

template <NormConfig kConfig>
FOVEAL_INLINE void normalise(const NormParams& p) {
  if (p.admits_early != 0) admit_next_kernel();
  const LaneIndex index = lane_in_team(p.lane_bits);
  if (index.team >= p.norm.rows) return;
  NormLane<kConfig, BlockTeam>::run(p, index.team, index.lane);
}

}  // namespace foveal::cuda
