// A validated token transfer: each token's rows are read, perhaps rotated, perhaps quantised, and
// written. Forward RoPE, a move, an append and a page copy are all cases of it.
// Whatever the index arrays hold, all that is returned here is in bounds.
#pragma once

#include "base/convert.h"
#include "ops/faults.h"
#include "ops/transfer/rotation.h"

namespace foveal::portable {

/// The most words of Transfer's constants: with it, they fit a GPU's 4 KiB of kernel parameters.
inline constexpr i32 kMaxConstants = 400;

/// The keys, values or queries of a transfer. Values are not rotated.
struct Rows {
  Array from, to;
  Array scale;  ///< Of `to`, and in a move of `from` too: true = stored * scale.
  i32 heads = 0;
  i32 dim = 0;
  /// If a token has scales of its own, which are written: how many heads share one. Else 0.
  i32 heads_per_scale = 0;
  i32 in_place = 0;  ///< 1 if `from` and `to` are the same elements.
};

/// It goes with an array of constants: one phase a position for each pair, unless there is a table;
/// then, for each layer after the first, the bytes from the first layer's keys and scales to its.
struct Transfer {
  Rows keys, values;
  Rows queries;  ///< Of an append: rotated in place, whatever their slots.
  Rotation rotation;
  /// All are [batch, seq]. Without slots a token lies at (batch, seq); a slot of -1 is skipped.
  Indices from_slots, to_slots;
  Indices old_positions;  ///< Present in a move.
  Indices new_positions;  ///< If absent, the index on `seq`.
  FaultWords faults;      ///< Set at each launch.
  i32 batch = 0;
  i32 seq = 0;
  i32 layers = 1;
  i32 slots = 0;  ///< In all pages together.
  Divisor page_size;

  [[nodiscard]] FOVEAL_INLINE constexpr i32 tokens() const { return batch * seq; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 frequencies() const {
    return rotation.cos ? 0 : rotation.pairs;
  }
};

/// Indices on the batch and sequence axes of an array.
struct Place {
  i32 row = 0;
  i32 slot = 0;
};

struct Token {
  bool skipped = false;
  bool rotated = false;
  bool bad_slot = false;
  bool bad_position = false;
  i32 batch = 0;
  Place from, to;
  i64 old_position = 0;
  i64 new_position = 0;
};

/// Returns whether the slot is in the cache.
FOVEAL_INLINE bool find_slot(const Transfer& t, i64 slot, Place& place) {
  if (slot < 0 || slot >= t.slots) return false;
  place = {t.page_size.quotient(static_cast<i32>(slot)),
           t.page_size.remainder(static_cast<i32>(slot))};
  return true;
}

/// A token as it is without index arrays.
FOVEAL_INLINE constexpr Token plain_token(i32 batch, i32 seq) {
  return {false, false, false, false, batch, {batch, seq}, {batch, seq}, 0, seq};
}

/// A token with a bad slot or position is left out. Forward RoPE copies it as it is.
FOVEAL_INLINE Token token_at(const Transfer& t, i32 batch, i32 seq, bool heeds_slots = true) {
  Token token = plain_token(batch, seq);
  const bool reads_slot = heeds_slots && t.from_slots;
  const bool writes_slot = heeds_slots && t.to_slots;
  // No value is used between these loads, so that a GPU waits for them together.
  const i64 from_slot = reads_slot ? t.from_slots.at(batch, seq) : 0;
  const i64 to_slot = writes_slot ? t.to_slots.at(batch, seq) : 0;
  if (t.old_positions) token.old_position = t.old_positions.at(batch, seq);
  if (t.new_positions) token.new_position = t.new_positions.at(batch, seq);

  if (reads_slot && !find_slot(t, from_slot, token.from)) token.skipped = true;
  if (writes_slot && !find_slot(t, to_slot, token.to)) token.skipped = true;
  token.bad_slot = token.skipped && to_slot != -1 && from_slot != -1;
  if (t.rotation.pairs == 0) return token;
  const bool covered = t.rotation.covers(token.new_position) &&
                       (!t.old_positions || t.rotation.covers(token.old_position));
  token.bad_position = !covered && !token.skipped;
  token.rotated = covered && (!t.old_positions || token.old_position != token.new_position);
  if (!token.rotated && (writes_slot || t.keys.in_place != 0)) token.skipped = true;
  return token;
}

/// The turn of one pair of a token, from the frequencies in `constants`.
template <class Real>
FOVEAL_INLINE Turn<Real> computed_turn(const Transfer& t, const u64* constants, const Token& token,
                                       i32 pair) {
  const u64 distance = static_cast<u64>(token.new_position) - static_cast<u64>(token.old_position);
  return turn_of_phase(distance * constants[pair], t.rotation.magnitude.as<Real>());
}

/// Where head 0 of one token of one layer lies.
struct TokenRows {
  const char* from;
  char* to;
  char* scale;
};

FOVEAL_INLINE char* address_of(const Array& array, Scalar dtype, const Place& place) {
  return static_cast<char*>(array.data) + array.offset(place.row, 0, place.slot) * bytes_of(dtype);
}

/// `from` and `to` are the rows' dtypes, which a kernel knows when it is compiled.
FOVEAL_INLINE TokenRows rows_of(const Transfer& t, const u64* constants, const Rows& rows,
                                const Token& token, i32 layer, Scalar from, Scalar to) {
  i64 key_bytes = 0;
  i64 scale_bytes = 0;
  if (layer > 0) {
    key_bytes = static_cast<i64>(constants[t.frequencies() + 2 * layer - 2]);
    scale_bytes = static_cast<i64>(constants[t.frequencies() + 2 * layer - 1]);
  }
  return {address_of(rows.from, from, token.from) + key_bytes,
          address_of(rows.to, to, token.to) + key_bytes,
          address_of(rows.scale, rows.scale.dtype, token.to) + scale_bytes};
}

/// Orders floats by magnitude with NaN on top, so that a maximum keeps it.
FOVEAL_INLINE u32 magnitude_bits(float value) { return bits_of(value) & ~kSignBit; }

/// The least scale that `rows.scale` can hold under which `largest` does not saturate.
FOVEAL_INLINE float scale_for(const Rows& rows, float largest) {
  if (largest == 0) return 1;
  constexpr float kSmallestNormal = 0x1p-126F;
  const float wanted = greater(largest / largest_quantised(rows.to.dtype), kSmallestNormal);
  if (rows.scale.dtype == Scalar::f32) return wanted;
  const bool half = rows.scale.dtype == Scalar::f16;
  const u16 nearest = half ? to_f16(wanted) : to_bf16(wanted);
  const auto widen = [half](u16 stored) { return half ? from_f16(stored) : from_bf16(stored); };
  return widen(nearest) < wanted ? widen(static_cast<u16>(nearest + 1)) : widen(nearest);
}

FOVEAL_INLINE float stored_scale(const Rows& rows, const TokenRows& at, i32 head) {
  return load(at.scale, rows.scale.dtype, head * rows.scale.head);
}

}  // namespace foveal::portable
