// RoPE, moves and appends: validate, check the indices where that is done, launch.
#include "api/dispatch.h"
#include "api/host_indices.h"
#include "foveal/kv_cache.h"
#include "foveal/rope.h"

namespace foveal {
namespace {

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
  api::launch(checked, context);
}

}  // namespace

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
