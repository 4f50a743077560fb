// What torch tensors need besides DLPack. Torch is reached through Python, and never linked.
#pragma once

#include <dlpack/dlpack.h>

#include "values.h"

namespace foveal::python {

/// DLPack passes over two things that change what a tensor means: a gradient and a lazy negation.
void check_torch_tensor(const Argument& array, const DLTensor& tensor);

/// A tensor laid out as `wanted`, which is row-major and on the device of `like`.
///
/// The exchange API could make one too, but in a foreign storage, which record_stream() ignores.
nb::object new_torch_tensor(nb::handle like, const TensorView& wanted);

}  // namespace foveal::python
