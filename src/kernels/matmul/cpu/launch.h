// Matmul on the CPU.
#pragma once

#include "schedule/choice.h"
#include "tile/simd/config.h"

namespace foveal::cpu {

void add_launches(const portable::CpuConfig& config, const portable::MatmulProblem& problem,
                  const planner::MatmulChoice& choice,
                  planner::Plan<portable::MatmulProblem>& plan);

}  // namespace foveal::cpu
