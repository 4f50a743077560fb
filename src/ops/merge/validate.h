// Validates a merge.
#pragma once

#include <span>
#include <vector>

#include "foveal/attention.h"
#include "ops/merge/problem.h"

namespace foveal::core {

struct CheckedMerge {
  portable::Merge merge;  ///< Without its parts, which may be more than it holds.
  std::vector<portable::Partial> parts;
};

CheckedMerge check_merge(std::span<const TensorView> outs, std::span<const TensorView> lses,
                         const TensorView& out, const TensorView& lse, Layout layout);

}  // namespace foveal::core
