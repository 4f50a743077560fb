// The C API's structs, checked and turned into the C++ API's. Each throws InvalidArgument.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "foveal.h"
#include "foveal/attention_backward.h"
#include "foveal/kv_cache.h"
#include "foveal/matmul.h"
#include "foveal/norm.h"
#include "foveal/rope.h"

namespace foveal::c {

/// A fault in a C argument. Unlike the library's errors, its text does not name the operation yet.
class Refusal : public InvalidArgument {
 public:
  using InvalidArgument::InvalidArgument;
};
class WrongType : public Refusal {
 public:
  using Refusal::Refusal;
};

template <class T>
T& required(const char* name, T* pointer) {
  if (pointer == nullptr) throw Refusal(std::string(name) + " is null");
  return *pointer;
}

Device to_device(DLDevice device);
/// A null tensor is an absent view.
TensorView to_view(const char* name, const DLTensor* tensor);
std::vector<TensorView> to_views(const char* name, const DLTensor* tensors, std::size_t count);
Layout to_layout(std::int64_t layout);

Context to_cpp(const FovealContext* given);
AttentionArgs to_cpp(const FovealAttentionArgs* given);
AttentionOptions to_cpp(const FovealAttentionOptions* given);
AttentionGradients to_cpp(const FovealAttentionGradients* given);
MatmulArgs to_cpp(const FovealMatmulArgs* given);
MatmulOptions to_cpp(const FovealMatmulOptions* given);
Int4Weights to_cpp(const char* name, const FovealInt4Weights* given);
AppendArgs to_cpp(const FovealAppendArgs* given);
NormArgs to_cpp(const FovealNormArgs* given);
Rope to_cpp(const FovealRope* given);

/// MoveArgs, and the lists that it points into.
struct Move {
  explicit Move(const FovealMoveArgs* given);
  Move(const Move&) = delete;
  Move& operator=(const Move&) = delete;

  std::vector<TensorView> keys, k_scale;
  MoveArgs args;
};

}  // namespace foveal::c
