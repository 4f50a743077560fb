// What a build of the Hopper matmul kernel costs, once it is known how its work is cut.
#pragma once

#include "foveal/plan.h"
#include "schedule/choice.h"
#include "kernels/matmul/hopper/config.h"

namespace foveal::planner {

struct HopperMatmulRun {
  portable::HopperMatmulConfig config;
  portable::MatmulTiling tiling;
  int workers = 0;      ///< That have work.
  bool in_step = true;  ///< Whether they are at the same depth at the same time. Not in Stream-K.
  double floor_us = 0;  ///< The problem's memory_floor_us().
};

/// How many tiles tall the bands are best, for `workers` at once.
int cheapest_band(const portable::MatmulProblem& problem,
                  const portable::HopperMatmulConfig& config, int workers);

/// `problem` is as the kernel sees it: repacked and, in a transposed build, transposed.
ItemCosts hopper_matmul_costs(const portable::MatmulProblem& problem, const HopperMatmulRun& run,
                              const DeviceModel& device);

}  // namespace foveal::planner
