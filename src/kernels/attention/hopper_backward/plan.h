// The launches that form the gradients of q, k and v on Hopper.
#pragma once

#include "foveal/plan.h"
#include "ops/attention/gradient_problem.h"
#include "runtime/plan.h"

namespace foveal::cuda {

/// For a problem whose q, k, v and grad_out have aligned rows.
bool hopper_backward_takes(const portable::GradientProblem& problem, const DeviceModel& device);

/// They leave each query's RowGradient in the workspace, at `terms`.
void add_hopper_backward(const portable::GradientProblem& problem, const DeviceModel& device,
                         std::size_t terms, planner::Plan<portable::GradientProblem>& plan);

}  // namespace foveal::cuda
