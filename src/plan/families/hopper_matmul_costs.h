// What a build of the Hopper matmul kernel costs, once it is known how its work is cut.
#pragma once

#include "foveal/plan.h"
#include "plan/choice.h"
#include "portable/configs/hopper_matmul.h"

namespace foveal::planner {

/// About this many blocks in a row run in one group of units, whose fetches of one box are merged
/// on their way to L2. Clusters are dealt round the groups instead.
inline constexpr int kNeighbouringBlocks = 16;

struct HopperMatmulRun {
  portable::HopperMatmulConfig config;
  portable::MatmulTiling tiling;
  int workers = 0;      ///< That have work.
  bool in_step = true;  ///< Whether they are at the same depth at the same time. Not in Stream-K.
  double floor_us = 0;  ///< The problem's memory_floor_us().
};

/// `problem` is as the kernel sees it: repacked and, in a transposed build, transposed.
ItemCosts hopper_matmul_costs(const portable::MatmulProblem& problem, const HopperMatmulRun& run,
                              const DeviceModel& device);

}  // namespace foveal::planner
