// What torch tensors need besides DLPack. Torch is reached through Python, and never linked.
#pragma once

#include <dlpack/dlpack.h>

#include "values.h"

namespace foveal::python {

/// DLPack passes over two things that change what a tensor means: a gradient and a lazy negation.
void check_torch_tensor(const Argument& array, const DLTensor& tensor);

/// Makes tensors like a given one, which outlives it.
///
/// The exchange API could make them too, but in a foreign storage, which record_stream() ignores.
class TorchAllocator {
 public:
  TorchAllocator(nb::handle like, Device device);

  /// `wanted` is row-major.
  [[nodiscard]] nb::object allocate(const TensorView& wanted) const;

 private:
  nb::handle like_;
  nb::handle direct_;  ///< Null unless the direct way gives what like.new_empty() would.
};

}  // namespace foveal::python
