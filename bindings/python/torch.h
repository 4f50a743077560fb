// What torch tensors need besides DLPack. Torch is reached through Python, and never linked.
#pragma once

#include <dlpack/dlpack.h>

#include "values.h"

namespace foveal::python {

struct TorchState {
  /// Whether a tracer, a dispatch mode or forward-mode differentiation may be on. _frameworks.py
  /// has the exact answers, which take longer.
  bool may_be_watching;
  bool grad_mode;
};

/// Of this thread.
TorchState torch_state();

/// Whether tensors of this type have a __torch_dispatch__ of their own, as fake ones do.
bool dispatches_itself(nb::handle type);

/// DLPack passes over two things that change what a tensor means: a gradient and a lazy negation.
void check_torch_tensor(const Argument& array, const DLTensor& tensor, bool grad_mode);

/// Tells autograd that a list of tensors was written, so that it does not use what it saved of
/// them.
void note_torch_writes(nb::handle tensors);

/// Makes tensors like a given one, which outlives it.
///
/// The exchange API could make them too, but in a foreign storage, which record_stream() ignores.
class TorchAllocator {
 public:
  TorchAllocator(nb::handle like, Device device);

  /// A row-major tensor of the shape and dtype of `wanted`.
  [[nodiscard]] nb::object allocate(const TensorView& wanted) const;

 private:
  nb::handle like_;
  nb::handle direct_;  ///< Null unless the direct way gives what like.new_empty() would.
};

}  // namespace foveal::python
