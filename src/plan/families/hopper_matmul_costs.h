// What a build of the Hopper matmul kernel costs.
#pragma once

#include "foveal/plan.h"
#include "plan/choice.h"
#include "portable/configs/hopper_matmul.h"

namespace foveal::planner {

/// `problem` is as the kernel sees it: repacked and, in a transposed build, transposed.
ItemCosts hopper_matmul_costs(const portable::MatmulProblem& problem,
                              const portable::HopperMatmulConfig& config,
                              const portable::MatmulTiling& tiling, const DeviceModel& device);

}  // namespace foveal::planner
