#pragma once

#include "foveal/context.h"
#include "foveal/tensor.h"

namespace foveal::cpu {

/// foveal::copy, on checked views that are not empty.
void copy(const TensorView& from, const TensorView& to, const Context& context);

}  // namespace foveal::cpu
