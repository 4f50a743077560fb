// The plain SYCL matmul kernel, for a call that another kernel's plan turns out not to suit.
#pragma once

#include "ops/matmul/problem.h"
#include "runtime/plan.h"

namespace foveal::planner {

/// It splits no tile, and needs no workspace.
void run_plain_sycl_matmul(const portable::MatmulProblem& problem, const Call& call);

}  // namespace foveal::planner
