// Attention's backward pass on NVIDIA GPUs.
#pragma once

#include "foveal/plan.h"
#include "ops/attention/gradient_problem.h"
#include "runtime/plan.h"

namespace foveal::cuda {

/// What the kernel lacks for this call, as "a page_table"; null if it lacks nothing.
const char* backward_lacks(const portable::AttentionProblem& p);

planner::Plan<portable::GradientProblem> plan_backward(portable::GradientProblem problem,
                                                       const DeviceModel& device);

}  // namespace foveal::cuda
