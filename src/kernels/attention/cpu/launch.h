// Attention on the CPU.
#pragma once

#include "schedule/choice.h"
#include "tile/simd/config.h"

namespace foveal::cpu {

void add_launches(const portable::CpuConfig& config, const portable::AttentionProblem& problem,
                  const planner::AttentionChoice& choice,
                  planner::Plan<portable::AttentionProblem>& plan);

}  // namespace foveal::cpu
