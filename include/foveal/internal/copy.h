// Copying between strided views.
#pragma once

#include "foveal/context.h"
#include "foveal/tensor.h"

namespace foveal::internal {

/// The views have 4 axes, and one shape, float type and device: the CPU or a CUDA GPU.
FOVEAL_API void copy(const TensorView& from, const TensorView& to, const Context& context = {});

}  // namespace foveal::internal
