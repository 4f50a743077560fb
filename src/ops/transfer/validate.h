// Validates the calls that are transfers. Nothing here reads an array on a device.
#pragma once

#include <vector>

#include "base/checks.h"
#include "foveal/kv_cache.h"
#include "foveal/rope.h"
#include "ops/transfer/problem.h"

namespace foveal::core {

struct CheckedTransfer {
  portable::Transfer transfer;
  /// The offsets of all layers are here, however many constants that makes.
  std::vector<portable::u64> constants;
  Device device;
};

CheckedTransfer check_apply_rope(const Checks& check, const TensorView& x,
                                 const TensorView& positions, const TensorView& out,
                                 const Rope& rope, Layout layout);

CheckedTransfer check_move(const Checks& check, const MoveArgs& args, const Rope& rope,
                           Layout layout);

CheckedTransfer check_fused_move(const Checks& check, const TensorView& old_positions,
                                 const TensorView& new_positions, const TensorView& key,
                                 std::int64_t head_size, const TensorView& cos_sin_cache,
                                 bool is_neox);

CheckedTransfer check_append(const Checks& check, const AppendArgs& args, const Rope* rope,
                             Layout layout);

/// Checks the values in the index arrays, which are in host memory.
void check_indices(const Checks& check, const portable::Transfer& transfer);

}  // namespace foveal::core
