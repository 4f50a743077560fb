// RMSNorm, with the residual's sum before it. docs/semantics.md defines every argument.
#pragma once

#include "foveal/context.h"
#include "foveal/tensor.h"

namespace foveal {

/// x and out are required. All but `weight` have x's shape and dtype, and one to four axes.
struct NormArgs {
  TensorView x{};
  TensorView weight{};  ///< [dim], of any float type.
  TensorView residual{};
  /// Written, and each may be x or residual itself. `total` needs a residual.
  TensorView out{}, total{};
};

/// total = x + residual, and out = total * weight / sqrt(mean(total^2) + eps) over the last axis.
FOVEAL_API void rms_norm(const NormArgs& args, double eps = 1e-6, const Context& context = {});

}  // namespace foveal
