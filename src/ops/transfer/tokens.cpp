#include "ops/transfer/tokens.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "ops/attention/problem.h"

namespace foveal::core {
namespace {

/// A frequency in 2^-64ths of a turn a position.
portable::u64 phase_of(double frequency) {
  const long double turns = std::abs(frequency) / (2 * std::numbers::pi_v<long double>);
  const long double fraction = turns < 1 ? turns : turns - std::floor(turns);
  const auto phase = static_cast<portable::u64>(fraction * 0x1p64L);
  return frequency < 0 ? -phase : phase;
}

void set_frequencies(const Checks& check, const Rope& rope, CheckedTransfer& checked) {
  portable::Rotation& rotation = checked.transfer.rotation;
  if (rope.frequencies.empty()) check.fail("rope has neither frequencies nor a table");
  rotation.pairs = check.bounded("the number of frequencies", std::ssize(rope.frequencies),
                                 portable::kMaxFrequencies);
  static_cast<void>(check.finite("magnitude", rope.magnitude));
  if (!checked.transfer.old_positions) {
    rotation.magnitude = {std::bit_cast<portable::u64>(rope.magnitude)};
  }
  if (rope.position_limit) {
    if (*rope.position_limit < 1) {
      check.fail("position_limit is ", *rope.position_limit, "; expected 1 or more");
    }
    rotation.last_position = *rope.position_limit - 1;
  } else {
    rotation.first_position = std::numeric_limits<portable::i64>::min();
    rotation.last_position = std::numeric_limits<portable::i64>::max();
  }
  checked.constants.reserve(rope.frequencies.size());
  for (const double frequency : rope.frequencies) {
    static_cast<void>(check.finite("a frequency", frequency));
    checked.constants.push_back(phase_of(frequency));
  }
}

void set_table(const Checks& check, const Rope& rope, portable::Transfer& t) {
  const Named cos{"cos", rope.cos};
  const Named sin{"sin", rope.sin};
  if (!rope.frequencies.empty() || rope.magnitude != 1 || rope.position_limit) {
    check.fail("rope has a table; expected no frequencies, magnitude or position_limit with it");
  }
  check.required(cos);
  check.required(sin);
  check_rotatable(check, cos);
  check.dtype(sin, {rope.cos.dtype});
  const bool by_token = rope.cos.rank == 3 && !t.new_positions;
  if (!by_token) check.rank(cos, 2, "[positions, pairs]");
  check.shape(sin, rope.cos.sizes(), "that of cos");

  const std::int64_t pairs = rope.cos.shape[rope.cos.rank - 1];
  const auto array_of = [&](Named table) {
    if (!by_token) return to_array(table.view, {.seq = 0, .dim = 1});
    return to_array(check.broadcast(table, {t.batch, t.seq, pairs}, "[batch, seq, pairs]"),
                    {.batch = 0, .seq = 1, .dim = 2});
  };
  t.rotation.cos = array_of(cos);
  t.rotation.sin = array_of(sin);
  t.rotation.pairs = check.bounded("the table's width", pairs, portable::kMaxLength);
  t.rotation.last_position =
      check.bounded("the table's length", by_token ? t.seq : rope.cos.shape[0], kMaxCount) - 1;
}

}  // namespace

Tokens::Tokens(const Checks& check, Named array, Layout layout)
    : check_(check), array_(array), axes_(axes_of(layout, array.view.rank == 3)) {
  check.layout(layout);
  check.required(array);
  if (array.view.rank != 3 && array.view.rank != 4) {
    check.fail(array.name, " has shape ", array.view.sizes(), "; expected ",
               axis_names(layout, false), " or ", axis_names(layout, true));
  }
  if (std::ranges::max(array.view.sizes()) > portable::kMaxLength) {
    check.fail(array.name, " has shape ", array.view.sizes(), "; expected no size above ",
               portable::kMaxLength);
  }
}

portable::Indices Tokens::indices(Named indices) const {
  if (packed()) return token_indices(check_, indices, {seq()});
  return token_indices(check_, indices, {batch(), seq()});
}

void Tokens::set_pages(portable::Transfer& transfer) const {
  transfer.slots = check_.bounded("the cache's slots", std::int64_t{batch()} * seq(), kMaxCount);
  transfer.page_size = portable::Divisor(std::max(seq(), 1));
}

void Tokens::set_scale(portable::Rows& rows, Named scale) const {
  if (!scale.view) return;
  const TensorView& data = array_.view;
  if (size_of(data.dtype) != 1) {
    check_.fail<InvalidType>(scale.name, " is given, but ", array_.name, " has dtype ", data.dtype,
                             "; expected fp8 or int8");
  }
  check_.floating(scale);
  const TensorView full =
      check_.broadcast(scale, data.sizes().first(data.rank - 1), "the cache's shape without dim");
  rows.scale = to_array(full, {axes_.batch, axes_.head, axes_.seq});

  const auto varies = [&](int axis) { return size(axis) <= 1 || full.strides[axis] != 0; };
  if (scale.view.rank < full.rank || !varies(axes_.batch) || !varies(axes_.seq)) return;
  rows.heads_per_scale = varies(axes_.head) ? 1 : heads();
  TensorView written = full;
  if (!varies(axes_.head)) written.shape[axes_.head] = 1;
  check_.writable({scale.name, written});
}

void check_rotatable(const Checks& check, Named array) {
  check.dtype(array, {DType::f16, DType::bf16, DType::f32, DType::f64});
}

portable::Indices token_indices(const Checks& check, Named indices, Shape shape) {
  if (!indices.view) return {};
  check.integral(indices);
  const bool packed = shape.size() == 1;
  const TensorView full = check.broadcast(indices, shape, packed ? "[tokens]" : "[batch, seq]");
  return {full.data, stride_on(full, packed ? -1 : 0), stride_on(full, full.rank - 1),
          static_cast<portable::Scalar>(full.dtype), static_cast<std::int32_t>(shape.back())};
}

void set_rotation(const Checks& check, const Rope& rope, CheckedTransfer& checked) {
  portable::Transfer& t = checked.transfer;
  if (rope.cos || rope.sin) {
    set_table(check, rope, t);
  } else {
    set_frequencies(check, rope, checked);
  }
  t.rotation.interleaved = rope.interleaved ? 1 : 0;
  if (2 * t.rotation.pairs > t.keys.dim) {
    check.fail("the rotation covers ", 2 * t.rotation.pairs, " channels; a head has only ",
               t.keys.dim);
  }
  if (!t.new_positions && t.seq > 0 && !t.rotation.covers(t.seq - 1)) {
    check.fail("there are ", t.seq, " tokens in a sequence; the rotation ends at position ",
               t.rotation.last_position);
  }
}

void check_row_count(const Checks& check, const portable::Transfer& t) {
  const std::int64_t tokens =
      check.bounded("the number of tokens", std::int64_t{t.batch} * t.seq, kMaxCount);
  const std::int64_t heads = check.bounded(
      "layers x heads", std::int64_t{t.layers} * t.keys.heads + t.values.heads + t.queries.heads,
      kMaxCount);
  check.bounded("tokens x layers x heads", tokens * heads, kMaxCount);
}

}  // namespace foveal::core
