// Validates an append.
#include "ops/transfer/tokens.h"

namespace foveal::core {
namespace {

/// The new keys or values, the cache that they go to, and its scale.
struct Half {
  Named tokens, cache, scale;
};

portable::Rows check_half(const Checks& check, const Half& half, Layout layout) {
  const DType dtype = half.tokens.view.dtype;
  const Tokens from(check, half.tokens, layout);
  const Tokens to(check, half.cache, layout);
  check.dtype(half.tokens, {DType::f16, DType::bf16, DType::f32, DType::f64, DType::e4m3,
                            DType::e5m2, DType::i8});
  if (dtype == DType::f64 || size_of(dtype) == 1) {
    check.dtype(half.cache, {dtype});
  } else {
    check.dtype(half.cache,
                {DType::f16, DType::bf16, DType::f32, DType::e4m3, DType::e5m2, DType::i8});
  }
  if (size_of(dtype) == 1 && half.scale.view) {
    check.fail<InvalidType>(half.tokens.name, " is already quantised; expected no ",
                            half.scale.name);
  }
  if (half.cache.view.dtype == DType::i8 && dtype != DType::i8 && !half.scale.view) {
    check.fail(half.cache.name, " is int8, which would round ", half.tokens.name,
               " to whole numbers; expected ", half.scale.name);
  }
  if (from.heads() != to.heads() || from.dim() != to.dim()) {
    check.fail(half.tokens.name, " has ", from.heads(), " heads of ", from.dim(), "; expected ",
               to.heads(), " of ", to.dim(), ", as in ", half.cache.name);
  }
  check.writable(half.cache);
  portable::Rows rows{from.array(), to.array(), {}, from.heads(), from.dim()};
  to.set_scale(rows, half.scale);
  return rows;
}

/// Values differ from keys in their last axis at most.
void check_like_keys(const Checks& check, Named values, const TensorView& keys) {
  check.required(values);
  check.dtype(values, {keys.dtype});
  TensorView expected = keys;
  expected.shape[keys.rank - 1] = values.view.shape[keys.rank - 1];
  check.shape(values, expected.sizes(), "that of the keys, but for dim");
}

/// Queries differ from keys in their heads at most.
portable::Rows check_queries(const Checks& check, Named queries, const TensorView& keys,
                             Layout layout) {
  check.dtype(queries, {keys.dtype});
  const Tokens from(check, queries, layout);
  TensorView expected = keys;
  expected.shape[axes_of(layout, keys.rank == 3).head] = from.heads();
  check.shape(queries, expected.sizes(), "that of k, but for the heads");
  if (keys.elements() == 0 && queries.view.elements() > 0) {
    check.fail("k has no heads, but q has; expected apply_rope for queries alone");
  }
  check.writable(queries);
  return {from.array(), from.array(), {}, from.heads(), from.dim(), 0, 1};
}

}  // namespace

CheckedTransfer check_append(const Checks& check, const AppendArgs& args, const Rope* rope,
                             Layout layout) {
  const TensorView absent;
  const Half keys{{"k", args.k}, {"k_cache", args.k_cache}, {"k_scale", args.k_scale}};
  const Half values{{"v", args.v}, {"v_cache", args.v_cache}, {"v_scale", args.v_scale}};
  const Named slots{"slots", args.slots};
  const Named positions{"positions", args.positions};
  const Named queries{"q", args.q};
  const std::array<Named, 11> arrays{keys.tokens,
                                     keys.cache,
                                     keys.scale,
                                     values.tokens,
                                     values.cache,
                                     values.scale,
                                     slots,
                                     positions,
                                     queries,
                                     {"cos", rope != nullptr ? rope->cos : absent},
                                     {"sin", rope != nullptr ? rope->sin : absent}};
  check.required(keys.tokens);
  check.required(slots);
  check.views(arrays);
  check.addresses(arrays);

  CheckedTransfer checked{.device = args.k.device};
  portable::Transfer& t = checked.transfer;
  t.keys = check_half(check, keys, layout);
  if (args.v || args.v_cache || args.v_scale) {
    check_like_keys(check, values.tokens, args.k);
    check_like_keys(check, values.cache, args.k_cache);
    t.values = check_half(check, values, layout);
  }
  check.apart(keys.cache, arrays);
  check.apart(values.cache, arrays);
  if (t.keys.heads_per_scale != 0) check.apart(keys.scale, arrays);
  if (t.values.heads_per_scale != 0) check.apart(values.scale, arrays);

  const Tokens tokens(check, keys.tokens, layout);
  t.batch = tokens.batch();
  t.seq = tokens.seq();
  if (tokens.packed()) {
    check.shape(slots, {t.seq}, "[tokens]");
  } else {
    check.shape(slots, {t.batch, t.seq}, "[batch, seq]");
  }
  t.to_slots = tokens.indices(slots);
  Tokens(check, keys.cache, layout).set_pages(t);
  if (rope != nullptr) {
    check.required(positions);
    check_rotatable(check, keys.tokens);
    t.new_positions = tokens.indices(positions);
    set_rotation(check, *rope, checked);
    if (args.q) t.queries = check_queries(check, queries, args.k, layout);
    check.apart(queries, arrays);
  } else if (args.positions) {
    check.fail("positions is given without rope; expected both or neither");
  } else if (args.q) {
    check.fail("q is given without rope, which is all that it takes part in");
  }
  check_row_count(check, t);
  return checked;
}

}  // namespace foveal::core
