// Checks the values in an attention call's index arrays.
#pragma once

#include "foveal/attention.h"
#include "ops/attention/problem.h"

namespace foveal::core {

/// The problem's index arrays are in host memory. Entries outside a sequence's length are not read.
void check_indices(const portable::AttentionProblem& problem, const AttentionOptions& options);

}  // namespace foveal::core
