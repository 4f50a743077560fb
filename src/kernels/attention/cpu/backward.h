// Attention's backward pass on the CPU.
#pragma once

#include "foveal/plan.h"
#include "ops/attention/gradient_problem.h"
#include "runtime/plan.h"

namespace foveal::cpu {

/// It reads the problem's lengths, which have been checked, and so serves this one call.
planner::Plan<portable::GradientProblem> plan_backward(const portable::GradientProblem& problem,
                                                       const PlanOptions& options, int threads);

}  // namespace foveal::cpu
