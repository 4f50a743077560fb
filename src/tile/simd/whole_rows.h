// Turns rows of floats into 16-bit integers, whose products take half the instructions.
#pragma once

#include "ops/matmul/weights.h"
#include "tile/simd/vector.h"

namespace foveal::cpu {

template <class V>
inline constexpr bool kHasPairProducts = requires {
  typename V::Shorts;
};

/// The unit is 2^-14 of the largest element's power of two, so bf16 values down to 2^-7 of it, and
/// f16 values down to 2^-4, stay exact. If more than a quarter of those that are not zero would
/// not, the group stays in floats.
template <class V>
FOVEAL_INLINE RowGroup whole_group(const float* values, i32 length, u16* units) {
  using Floats = typename V::Floats;
  using Ints = typename V::Ints;
  Floats largest{};
  for (i32 at = 0; at < length; at += V::kLanes) {
    largest = V::max(magnitude<V>(read<Floats>(values + at)), largest);
  }
  const u32 exponent =
      portable::clamped(portable::bits_of(largest_lane<V>(largest)) >> 23U, 15U, 254U);
  const float unit = portable::float_of((exponent - 14) << 23U);
  const Floats inverse = V::splat(portable::float_of((268 - exponent) << 23U));
  const Floats anchor = V::splat(12582912);  // 1.5 x 2^23: its last place is 1.

  Floats sum{};
  Ints margin{};
  for (i32 at = 0; at < length; at += V::kLanes) {
    const auto x = read<Floats>(values + at);
    const Floats anchored = V::fma(x, inverse, anchor);
    const Floats rounded = anchored - anchor;
    write(units + at, __builtin_convertvector((typename V::Words)anchored, typename V::Halves));
    sum += rounded;
    margin += 4 * (rounded * unit != x) - (x != 0.0F);  // True is -1.
  }
  const auto margins = __builtin_convertvector(margin, Floats);
  const Quad sums = V::sum_each(sum, margins, sum, margins);
  const bool finite = __builtin_isfinite(sums[0]) != 0;
  return {finite && sums[1] >= 0 ? unit : 0, sums[0]};
}

/// A nibble that is masked where it lies, in its half of a word, is too large by this factor's
/// inverse.
struct NibbleFactors {
  float of_row[portable::Packing::kRows];
};
inline constexpr NibbleFactors kNibbleFactors = [] {
  NibbleFactors factors{};
  for (i32 word_row = 0; word_row < portable::Packing::kWordRows; ++word_row) {
    for (i32 nibble = 0; nibble < portable::Packing::kCodesInWord; ++nibble) {
      factors.of_row[portable::Packing::row_of(word_row, nibble)] =
          1.0F / static_cast<float>(1 << nibble % 4 * 4);
    }
  }
  return factors;
}();

template <class V>
void group_rows(const GroupedRows& rows, bool may_round, bool for_nibbles) {
  using Floats = typename V::Floats;
  static constexpr NibbleFactors kFactors = kNibbleFactors;
  for (i32 row = 0; row < rows.count; ++row) {
    float* values = rows.values + row * GroupedRows::kPitch;
    RowGroup* group = rows.groups + row;
    for (i32 at = 0; at < rows.depth; at += rows.group_depth, group += rows.count) {
      const i32 length = lesser(rows.group_depth, rows.depth - at);
      *group =
          kHasPairProducts<V> && may_round
              ? whole_group<V>(values + at, length, rows.units + row * GroupedRows::kPitch + at)
              : RowGroup{};
    }
    for (u32 at = 0; for_nibbles && at < static_cast<u32>(rows.depth); at += V::kLanes) {
      write(values + at, read<Floats>(values + at) *
                             read<Floats>(kFactors.of_row + at % portable::Packing::kRows));
    }
  }
}

template <i32 kRows>
FOVEAL_INLINE bool all_whole(const RowGroup* groups) {
  bool whole = true;
  FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) whole &= groups[r].unit != 0;
  return whole;
}

}  // namespace foveal::cpu
