// Validates forward RoPE and moves.
#include <algorithm>
#include <set>

#include "base/overlap.h"
#include "ops/transfer/tokens.h"

namespace foveal::core {
namespace {

std::int64_t bytes_between(const TensorView& from, const TensorView& to) {
  return static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(to.data) -
                                   reinterpret_cast<std::uintptr_t>(from.data));
}

/// Returns the alignment that all layers have.
std::int32_t check_alike(const Checks& check, const char* name,
                         std::span<const TensorView> layers) {
  std::uintptr_t addresses = 0;
  for (const TensorView& layer : layers) {
    const std::array<Named, 2> pair{{{"the first layer", layers[0]}, {name, layer}}};
    check.required(pair[1]);
    check.views(pair);
    check.addresses(pair);
    check.dtype(pair[1], {layers[0].dtype});
    check.shape(pair[1], layers[0].sizes(), "the first layer's");
    TensorView rebased = layer;
    rebased.data = layers[0].data;
    if (!same_elements(rebased, layers[0])) {
      check.fail("the layers of ", name, " differ in their strides; expected the same in all");
    }
    addresses |= reinterpret_cast<std::uintptr_t>(layer.data);
  }
  return alignment_of(addresses);
}

/// The layers are alike, so whether two overlap depends on their distance alone.
void check_layers_apart(const Checks& check, const char* name, std::span<const TensorView> layers) {
  if (layers.size() < 2) return;
  const ByteRange range = byte_range(layers[0]);
  std::set<std::int64_t> distances;
  for (auto a = layers.begin(); a != layers.end(); ++a) {
    for (auto b = a + 1; b != layers.end(); ++b) {
      const std::int64_t distance = std::abs(bytes_between(*a, *b));
      if (distance < range.end - range.begin && distances.insert(distance).second &&
          may_overlap(*a, *b)) {
        check.fail("two layers of ", name, " overlap; expected separate memory");
      }
    }
  }
}

void set_moved_tokens(const Checks& check, const MoveArgs& args, const Tokens& keys,
                      portable::Transfer& t) {
  const Named old_positions{"old_positions", args.old_positions};
  const Named new_positions{"new_positions", args.new_positions};
  check.required(old_positions);
  check.required(new_positions);
  if (!args.slots) {
    t.batch = keys.batch();
    t.seq = keys.seq();
    t.old_positions = keys.indices(old_positions);
    t.new_positions = keys.indices(new_positions);
    return;
  }
  const Named slots{"slots", args.slots};
  if (args.slots.rank != 2) check.rank(slots, 1, "[tokens] or [batch, seq]");
  t.batch = args.slots.rank == 2 ? check.bounded("batch", args.slots.shape[0], kMaxCount) : 1;
  t.seq = check.bounded("the number of slots", args.slots.sizes().back(), kMaxCount);
  t.from_slots = t.to_slots = token_indices(check, slots, args.slots.sizes());
  t.old_positions = token_indices(check, old_positions, args.slots.sizes());
  t.new_positions = token_indices(check, new_positions, args.slots.sizes());
  keys.set_pages(t);
}

/// A scale that is not a token's own cancels in a rotation, so it is only checked.
void set_moved_scales(const Checks& check, const MoveArgs& args, const Tokens& keys,
                      portable::Rows& rows) {
  if (args.k_scale.empty()) return;
  if (args.k_scale.size() != args.keys.size()) {
    check.fail("k_scale has ", args.k_scale.size(), " layers; expected ", args.keys.size());
  }
  const std::int32_t alignment = check_alike(check, "k_scale", args.k_scale);
  keys.set_scale(rows, {"k_scale", args.k_scale[0]});
  rows.scale.alignment = alignment;
  if (rows.heads_per_scale == 0) {
    rows.scale = {};
  } else {
    check_layers_apart(check, "k_scale", args.k_scale);
  }
}

}  // namespace

CheckedTransfer check_apply_rope(const Checks& check, const TensorView& x,
                                 const TensorView& positions, const TensorView& out,
                                 const Rope& rope, Layout layout) {
  const std::array<Named, 5> arrays{
      {{"x", x}, {"out", out}, {"positions", positions}, {"cos", rope.cos}, {"sin", rope.sin}}};
  check.required(arrays[0]);
  check.views(arrays);
  check.addresses(arrays);
  check_rotatable(check, arrays[0]);
  const Tokens from(check, arrays[0], layout);
  check.dtype(arrays[1], {x.dtype});
  check.shape(arrays[1], x.sizes(), "that of x");
  const Tokens to(check, arrays[1], layout);
  const bool in_place = same_elements(x, out);
  check.writable(arrays[1]);
  check.apart(arrays[1], std::span(arrays).subspan(in_place ? 2 : 0));

  CheckedTransfer checked{.device = x.device};
  portable::Transfer& t = checked.transfer;
  t.keys = {from.array(), to.array(), {}, from.heads(), from.dim(), 0, in_place ? 1 : 0};
  t.batch = from.batch();
  t.seq = from.seq();
  t.new_positions = from.indices(arrays[2]);
  set_rotation(check, rope, checked);
  check_row_count(check, t);
  return checked;
}

CheckedTransfer check_move(const Checks& check, const MoveArgs& args, const Rope& rope,
                           Layout layout) {
  if (args.keys.empty()) check.fail("keys has no layers; expected one or more");
  const TensorView absent;
  const auto scale_of = [&](std::size_t layer) -> const TensorView& {
    return layer < args.k_scale.size() ? args.k_scale[layer] : absent;
  };
  const std::array<Named, 7> arrays{{{"keys", args.keys[0]},
                                     {"k_scale", scale_of(0)},
                                     {"old_positions", args.old_positions},
                                     {"new_positions", args.new_positions},
                                     {"slots", args.slots},
                                     {"cos", rope.cos},
                                     {"sin", rope.sin}}};
  const std::int32_t alignment = check_alike(check, "keys", args.keys);
  check.views(arrays);
  check.addresses(arrays);
  check.dtype(arrays[0], {DType::f16, DType::bf16, DType::f32, DType::f64, DType::e4m3, DType::e5m2,
                          DType::i8});
  const Tokens keys(check, arrays[0], layout);
  check.writable(arrays[0]);
  check_layers_apart(check, "keys", args.keys);

  CheckedTransfer checked{.device = args.keys[0].device};
  portable::Transfer& t = checked.transfer;
  portable::Array array = keys.array();
  array.alignment = alignment;
  t.keys = {array, array, {}, keys.heads(), keys.dim(), 0, 1};
  t.layers = check.bounded("the number of layers", std::ssize(args.keys), kMaxCount);
  set_moved_scales(check, args, keys, t.keys);
  set_moved_tokens(check, args, keys, t);
  set_rotation(check, rope, checked);
  check_row_count(check, t);

  for (std::size_t layer = 0; layer < args.keys.size(); ++layer) {
    const Named layer_keys{"keys", args.keys[layer]};
    const Named layer_scale{"k_scale", scale_of(layer)};
    check.apart(layer_keys, std::span(arrays).subspan(2));
    check.apart(layer_keys, {&layer_scale, 1});
    if (t.keys.scale) check.apart(layer_scale, std::span(arrays).subspan(2));
    if (layer == 0) continue;
    checked.constants.push_back(bytes_between(args.keys[0], args.keys[layer]));
    checked.constants.push_back(t.keys.scale ? bytes_between(scale_of(0), scale_of(layer)) : 0);
  }
  return checked;
}

CheckedTransfer check_fused_move(const Checks& check, const TensorView& old_positions,
                                 const TensorView& new_positions, const TensorView& key,
                                 std::int64_t head_size, const TensorView& cos_sin_cache,
                                 bool is_neox) {
  const std::array<Named, 4> arrays{{{"key", key},
                                     {"cos_sin_cache", cos_sin_cache},
                                     {"old_positions", old_positions},
                                     {"new_positions", new_positions}}};
  for (const Named& array : arrays) check.required(array);
  check.views(arrays);
  check_rotatable(check, arrays[0]);
  check_rotatable(check, arrays[1]);
  if (head_size < 1) check.fail("head_size is ", head_size, "; expected 1 or more");
  TensorView heads = key;
  if (key.rank == 2 && key.shape[1] % head_size == 0) {
    const std::int64_t count = key.shape[1] / head_size;
    heads = TensorView(key.data, key.dtype, {key.shape[0], count, head_size},
                       {key.strides[0], count > 1 ? head_size * key.strides[1] : 0, key.strides[1]},
                       key.device);
  } else if (key.rank != 3 || key.shape[2] != head_size) {
    check.fail("key has shape ", key.sizes(), "; expected [tokens, heads, ", head_size,
               "] or [tokens, heads * ", head_size, "]");
  }
  check.shape(arrays[2], {key.shape[0]}, "[tokens]");
  check.shape(arrays[3], {key.shape[0]}, "[tokens]");
  check.rank(arrays[1], 2, "[positions, rotary_dim]");
  const std::int64_t rotary_dim = cos_sin_cache.shape[1];
  if (rotary_dim % 2 != 0 || rotary_dim > head_size) {
    check.fail("cos_sin_cache has ", rotary_dim, " columns; expected an even number up to ",
               head_size, ", the head size");
  }
  check.addresses(arrays);
  check.writable(arrays[0]);
  check.apart(arrays[0], arrays);

  Rope rope{.cos = cos_sin_cache, .interleaved = !is_neox};
  rope.cos.shape[1] = rotary_dim / 2;
  rope.sin = rope.cos;
  if (rope.cos.elements() > 0) {
    rope.sin.data =
        static_cast<char*>(rope.cos.data) +
        rotary_dim / 2 * rope.cos.strides[1] * static_cast<std::int64_t>(size_of(rope.cos.dtype));
  }
  return check_move(check, {{&heads, 1}, old_positions, new_positions}, rope, Layout::bshd);
}

}  // namespace foveal::core
