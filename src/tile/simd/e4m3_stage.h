// Widens e4m3 columns by way of f16 in L1. On Zen 3, f16 in memory becomes floats twice as fast as
// f16 in a register, and leaves the FMA units free.
#pragma once

#include "tile/simd/whole_rows.h"

namespace foveal::cpu {

template <class V, Scalar kType>
inline constexpr bool kStages = (kType == Scalar::e4m3) && kHasPairProducts<V>;

/// Holds two cache lines' worth of each column, and fills one while the other is multiplied. Each
/// has its even elements first. Values are kE4m3OverF16 times too small, and NaNs are lost.
template <class V, i32 kColumns>
struct E4m3Stage {
  using Bytes = typename V::Bytes;
  using Starts = const char* const[kColumns];
  static constexpr i32 kPieces = kColumns * kCacheLine / sizeof(Bytes);
  static constexpr unsigned char kDoubledNan = 0xFE;

  u16 (*halves)[kColumns][kCacheLine];
  i64 depth;
  Bytes largest{};  ///< Of all the bytes so far, doubled to drop their signs.

  /// One vector of the columns' lines at element `from`, for one half of the stage.
  FOVEAL_INLINE void fill(Starts& columns, i64 from, i32 half, i32 piece) {
    constexpr u16 kKept = 0xBF80;  // Not the sign's copy, nor the other byte.
    const i32 part = piece / kColumns * sizeof(Bytes);
    const auto x =
        (Bytes)V::in_register(read<typename V::Floats>(columns[piece % kColumns] + from + part));
    largest = (Bytes)V::in_register((typename V::Floats)(x + x > largest ? x + x : largest));
    u16* line = halves[half][piece % kColumns] + part / 2;
    write(line, V::low_bytes_times_128(x) & kKept);
    write(line + kCacheLine / 2, (typename V::Shorts)((typename V::SignedShorts)x >> 1) & kKept);
    asm volatile("" ::: "memory");  // Or the compiler hands them on in registers.
  }

  /// The share of the next line that goes with the two vectors at `at + part`.
  FOVEAL_INLINE void fill_share(Starts& columns, i64 at, i32 part) {
    const bool second = part >= kCacheLine;
    const i64 next = second ? lesser(at + 2 * kCacheLine, depth - kCacheLine) : at + kCacheLine;
    FOVEAL_UNROLL for (i32 piece = 0; piece < kColumns / 2; ++piece) {
      fill(columns, next, second ? 0 : 1, part % kCacheLine * kPieces / kCacheLine + piece);
    }
  }

  [[nodiscard]] FOVEAL_INLINE typename V::Floats load(i32 column, i32 at) const {
    const u16* from = halves[at / kCacheLine][column] + at % kCacheLine;
    return V::template load<Scalar::f16>(reinterpret_cast<const char*>(from));
  }

  /// Once all the columns have been read.
  [[nodiscard]] FOVEAL_INLINE bool has_nan(const char* column) const {
    const auto found = (typename V::Ints)(largest == kDoubledNan);
    if (largest_lane<V>(found != 0 ? V::splat(1) : V::splat(0)) == 0) return false;
    bool nan = false;
    for (i64 at = 0; at < depth; ++at) nan |= (column[at] & 0x7F) == 0x7F;
    return nan;
  }
};

/// With the first lines filled in. Null for a type that needs none.
template <class V, Scalar kType, i32 kColumns>
FOVEAL_INLINE auto make_stage(const char* const (&columns)[kColumns], i64 depth,
                              u16 (*halves)[kColumns][kCacheLine]) {
  if constexpr (kStages<V, kType>) {
    E4m3Stage<V, kColumns> stage{halves, depth};
    FOVEAL_UNROLL for (i32 piece = 0; piece < stage.kPieces; ++piece) {
      stage.fill(columns, 0, 0, piece);
    }
    return stage;
  } else {
    return nullptr;
  }
}

template <class V>
void order_as_staged(const GroupedRows& rows) {
  for (i32 row = 0; row < rows.count; ++row) {
    for (i32 at = 0; at < rows.depth; at += kCacheLine) {
      float* values = rows.values + row * GroupedRows::kPitch + at;
      float ordered[kCacheLine];
      for (i64 pair = 0; pair < kCacheLine / 2; ++pair) {
        ordered[pair] = values[2 * pair];
        ordered[pair + kCacheLine / 2] = values[2 * pair + 1];
      }
      __builtin_memcpy(values, ordered, sizeof(ordered));
    }
  }
}

}  // namespace foveal::cpu
