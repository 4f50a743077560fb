// RoPE, moves and appends: validate, check the indices where that is done, launch.
#include "api/transfers.h"

#include <algorithm>

#include "api/backends.h"
#include "api/host_indices.h"
#include "foveal/kv_cache.h"
#include "foveal/rope.h"

namespace foveal {
namespace {

using portable::u64;

void advance(portable::Array& array, u64 bytes) {
  array.data = static_cast<char*>(array.data) + static_cast<std::int64_t>(bytes);
}

/// Layers [first, first + count) of a move.
core::CheckedTransfer some_layers(const core::CheckedTransfer& all, int first, int count) {
  const int frequencies = all.transfer.frequencies();
  const auto offset = [&](int layer, int of_scale) {
    return layer == 0 ? 0 : all.constants[frequencies + 2 * (layer - 1) + of_scale];
  };
  core::CheckedTransfer some = all;
  some.transfer.layers = count;
  advance(some.transfer.keys.from, offset(first, 0));
  advance(some.transfer.keys.to, offset(first, 0));
  advance(some.transfer.keys.scale, offset(first, 1));
  some.constants.resize(frequencies);
  for (int layer = first + 1; layer < first + count; ++layer) {
    some.constants.push_back(offset(layer, 0) - offset(first, 0));
    some.constants.push_back(offset(layer, 1) - offset(first, 1));
  }
  return some;
}

void check_indices(const core::Checks& check, portable::Transfer t, Device device, void* stream) {
  api::HostIndices host(device, stream);
  for (portable::Indices* indices : {&t.to_slots, &t.old_positions, &t.new_positions}) {
    host.fetch(*indices, t.batch);
  }
  core::check_indices(check, t);
}

void run(const core::Checks& check, const core::CheckedTransfer& checked, const Context& context) {
  if (api::checks_indices(checked.device)) {
    check_indices(check, checked.transfer, checked.device, context.stream);
  }
  check_faults(checked.device, context.stream);
  api::launch(checked, context);
}

}  // namespace

void api::launch(const core::CheckedTransfer& checked, const Context& context) {
  portable::Transfer t = checked.transfer;
  const planner::Backend& backend = backend_for(checked.device);
  if (t.tokens() == 0 || t.keys.heads == 0) return;
  if (t.keys.in_place != 0 && t.rotation.pairs == 0) return;
  if (checked.constants.size() <= portable::kMaxConstants) {
    t.faults = backend.fault_words(checked.device.index, context.stream);
    return backend.transfer(t, checked.constants, checked.device.index, context);
  }
  const int most = 1 + (portable::kMaxConstants - t.frequencies()) / 2;
  for (int first = 0; first < t.layers; first += most) {
    launch(some_layers(checked, first, std::min(most, t.layers - first)), context);
  }
}

void apply_rope(const TensorView& x, const TensorView& positions, const TensorView& out,
                const Rope& rope, Layout layout, const Context& context) {
  constexpr core::Checks check("apply_rope");
  run(check, core::check_apply_rope(check, x, positions, out, rope, layout), context);
}

void move_keys(const MoveArgs& args, const Rope& rope, Layout layout, const Context& context) {
  constexpr core::Checks check("move_keys");
  run(check, core::check_move(check, args, rope, layout), context);
}

void rotary_embedding_k_fused(const TensorView& old_positions, const TensorView& new_positions,
                              const TensorView& key, std::int64_t head_size,
                              const TensorView& cos_sin_cache, bool is_neox,
                              const Context& context) {
  constexpr core::Checks check("rotary_embedding_k_fused");
  run(check,
      core::check_fused_move(check, old_positions, new_positions, key, head_size, cos_sin_cache,
                             is_neox),
      context);
}

void append(const AppendArgs& args, const Rope* rope, Layout layout, const Context& context) {
  constexpr core::Checks check("append");
  run(check, core::check_append(check, args, rope, layout), context);
}

}  // namespace foveal
