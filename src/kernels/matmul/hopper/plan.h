// The host's side of the Hopper matmul kernel.
#pragma once

#include "kernels/matmul/hopper/config.h"
#include "kernels/registry.h"

namespace foveal::planner {

extern const MatmulKernel kHopperMatmul;

/// A build, and how its work is cut.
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

cuda::KernelSource source_of(portable::HopperMatmulConfig config);

/// A choice that splits no tile gets the build without a merge.
void add_launches(const portable::HopperMatmulConfig& config,
                  const portable::MatmulProblem& problem, const MatmulChoice& choice,
                  Plan<portable::MatmulProblem>& plan);

}  // namespace foveal::planner
