// Which weights dropout zeroes. That follows from the seed and a weight's four indices alone, so it
// is the same for every tile, and the backward pass finds it again without a stored pattern.
//
// A row and a key are hashed apart, which is cheap because each serves many weights. A weight's own
// draw then takes two multiplications. Tests pin the pattern: a stored seed must keep its meaning.
#pragma once

#include "ops/attention/sequence.h"

namespace foveal::portable {

/// The hash of one row. With 64 bits, no two rows of a call are likely to share a pattern.
template <class Word>
struct DropoutRow {
  Word first;
  Word second;
};

/// SplitMix64's step.
FOVEAL_INLINE constexpr u64 split_mix(u64 x) {
  x += 0x9E3779B97F4A7C15UL;
  x = (x ^ x >> 30U) * 0xBF58476D1CE4E5B9UL;
  x = (x ^ x >> 27U) * 0x94D049BB133111EBUL;
  return x ^ x >> 31U;
}

FOVEAL_INLINE DropoutRow<u32> dropout_row(const AttentionProblem& p, const Sequence& s, i32 head,
                                          i32 query) {
  const u64 seed = split_mix(static_cast<u64>(p.seeds ? p.seeds.at(0) : p.seed));
  const u64 of_head = split_mix(seed ^ (static_cast<u64>(s.batch) << 32U | static_cast<u64>(head)));
  const u64 of_row = split_mix(of_head ^ static_cast<u64>(query));
  return {static_cast<u32>(of_row), static_cast<u32>(of_row >> 32U)};
}

/// `key` counts from the sequence's first valid key. `Word` is a u32, or a vector of them.
template <class Word>
FOVEAL_INLINE constexpr Word dropout_key(Word key) {
  key = (key ^ key >> 16U) * 0x7FEB352DU;
  key = (key ^ key >> 15U) * 0x846CA68BU;
  return key ^ key >> 16U;
}

/// A weight is kept if this is at least the problem's `drop_below`. `key` is from dropout_key().
template <class RowWord, class KeyWord>
FOVEAL_INLINE constexpr auto dropout_draw(const DropoutRow<RowWord>& row, KeyWord key) {
  const auto mixed = (key ^ row.first) * 0x7FEB352DU;
  return (mixed ^ mixed >> 15U ^ row.second) * 0x846CA68BU;
}

/// For one weight. `key` is numbered as Sequence numbers it.
FOVEAL_INLINE bool dropout_keeps(const AttentionProblem& p, const Sequence& s,
                                 const DropoutRow<u32>& row, i32 key) {
  return dropout_draw(row, dropout_key(static_cast<u32>(key - s.keys.begin))) >= p.drop_below;
}

}  // namespace foveal::portable
