// The gradients of attention. docs/training.md defines them.
#pragma once

#include "foveal/attention.h"

namespace foveal {

/// The gradient of each of a call's arrays, in that array's shape: float16, bfloat16 or float32.
struct AttentionGradients {
  TensorView out{};  ///< Read.
  TensorView lse{};  ///< Read, and optional.
  TensorView q{}, k{}, v{};
  TensorView mask{}, sinks{};  ///< Optional. The mask must be additive.
};

/// Row-major views, with no addresses, of all the gradients that a call can write.
FOVEAL_API AttentionGradients attention_gradients(const AttentionArgs& args,
                                                  const AttentionOptions& options = {});

/// `args` and `options` are the forward call's, whose `out` and `lse` are now read. Every element
/// of a gradient is written, and has the same bits for any count of threads.
FOVEAL_API void attention_backward(const AttentionArgs& args, const AttentionGradients& gradients,
                                   const AttentionOptions& options = {},
                                   const Context& context = {});

}  // namespace foveal
