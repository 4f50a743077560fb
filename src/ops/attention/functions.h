// The rules of a call's score_mod and mask_mod.
#pragma once

#include "base/checks.h"
#include "ops/attention/problem.h"

namespace foveal::core {

/// `p` is complete but for them. A mask_mod's limits on the distance may become its window.
void read_functions(const Checks& check, const AttentionArgs& args, portable::AttentionProblem& p);

}  // namespace foveal::core
