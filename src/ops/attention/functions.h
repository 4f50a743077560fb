// The rules of a call's score_mod and mask_mod.
#pragma once

#include "base/checks.h"
#include "ops/attention/problem.h"

namespace foveal::core {

/// One of the arrays that they capture, score_mod's first. It is absent past the last.
Named captured(const AttentionArgs& args, std::size_t index);

/// `p` is complete but for them. A mask_mod's limits on the distance may become its window.
void read_functions(const Checks& check, const AttentionArgs& args, portable::AttentionProblem& p);

}  // namespace foveal::core
