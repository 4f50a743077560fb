// Turns the planner's choice into a kernel's parameters and a layout of the workspace.
#pragma once

#include "runtime/runtime.h"

namespace foveal::oneapi {

std::unique_ptr<planner::AttentionExecutable> executable_for(
    const portable::AttentionProblem& problem, const planner::AttentionChoice& choice, int device);
std::unique_ptr<planner::MatmulExecutable> executable_for(const portable::MatmulProblem& problem,
                                                          const planner::MatmulChoice& choice,
                                                          int device);

}  // namespace foveal::oneapi
