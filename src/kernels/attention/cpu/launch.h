// Attention on the CPU.
#pragma once

#include <memory>

#include "runtime/runtime.h"

namespace foveal::cpu {

std::unique_ptr<planner::AttentionExecutable> prepare_attention(
    const portable::AttentionProblem& problem, const planner::AttentionChoice& choice);

}  // namespace foveal::cpu
