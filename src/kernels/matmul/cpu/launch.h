// Matmul on the CPU.
#pragma once

#include <memory>

#include "runtime/runtime.h"

namespace foveal::cpu {

std::unique_ptr<planner::MatmulExecutable> prepare_matmul(const portable::MatmulProblem& problem,
                                                          const planner::MatmulChoice& choice);

}  // namespace foveal::cpu
