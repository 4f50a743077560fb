// The rules of a backward call, beyond those of its forward call.
#pragma once

#include <vector>

#include "base/checks.h"
#include "foveal/attention_backward.h"
#include "ops/attention/gradient_problem.h"

namespace foveal::core {

inline constexpr Checks kBackwardChecks("attention_backward");

std::vector<Named> named_arrays(const AttentionArgs& args, const AttentionGradients& gradients);

/// Looks at no array's contents. Also checks that what is written overlaps nothing else.
portable::GradientProblem validate(const AttentionArgs& args, const AttentionGradients& gradients,
                                   const AttentionOptions& options);

}  // namespace foveal::core
