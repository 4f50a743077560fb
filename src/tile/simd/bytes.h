// Products of a few rows with lines of e4m3 or int8, in groups along the depth that may each have
// a scale.
#pragma once

#include "tile/simd/stream.h"
#include "tile/simd/whole_rows.h"

namespace foveal::cpu {

/// Two vectors' worth. e4m3 comes out kE4m3OverF16 times too small, which saves a multiplication.
template <class V, Scalar kType>
FOVEAL_INLINE void load_two(const char* from, typename V::Floats (&x)[2]) {
  if constexpr (kType == Scalar::e4m3 && kHasPairProducts<V>) {
    V::widen_f16(e4m3_as_f16(V::load_bytes(from)), x);
  } else {
    FOVEAL_UNROLL for (i32 half = 0; half < 2; ++half) {
      x[half] = V::template load<kType>(from + half * V::kLanes);
      if constexpr (kType == Scalar::e4m3) x[half] /= kE4m3OverF16;
    }
  }
}

/// Calls add(at) for each two vectors of a group, and prefetches the lines that come next.
template <class V, i32 kLines, class Add>
FOVEAL_INLINE void along_group(const char* const* lines, i64 first, i64 ahead, const Add& add) {
  _Pragma("GCC unroll 1") for (i64 at = first; at < first + Bytes::kGroup; at += kCacheLine) {
    FOVEAL_UNROLL for (i32 j = 0; j < kLines; ++j) prefetch(lines[j] + ahead + at);
    FOVEAL_UNROLL for (i32 part = 0; part < kCacheLine; part += 2 * V::kLanes) add(at + part);
  }
}

template <class V, Scalar kType, i32 kRows>
__attribute__((noinline)) void byte_tile(const GroupedRows& rows, i32 row, const Bytes& w,
                                         i32 column, float* sums, i64 sums_pitch) {
  using Floats = typename V::Floats;
  using Ints = typename V::Ints;
  constexpr i32 kLines = kStreamVectors<V, kRows>;
  constexpr bool kMayBeWhole = kType == Scalar::i8 && kHasPairProducts<V>;
  const float* values = rows.values + row * GroupedRows::kPitch;
  const u16* units = rows.units + row * GroupedRows::kPitch;
  const i64 ahead = 4 * w.line_bytes;
  Floats totals[kRows][4] = {};
  for (i32 first = 0; first < 4; first += kLines) {
    // Past the last line, it is read again; those sums land in the padding.
    const char* lines[kLines];
    FOVEAL_UNROLL for (i32 j = 0; j < kLines; ++j) {
      lines[j] = w.first + lesser(column + first + j, w.lines - 1) * w.line_bytes;
    }
    const RowGroup* groups = rows.groups + row;
    const float* scales = w.scales + column + first;
    for (i64 group = 0; group < rows.depth;
         group += Bytes::kGroup, groups += rows.count, scales += w.scales_pitch) {
      if constexpr (kMayBeWhole) {
        if (all_whole<kRows>(groups)) {
          Ints products[kRows][kLines] = {};
          along_group<V, kLines>(
              lines, group, ahead, [&](i64 at) __attribute__((always_inline)) {
                Ints line[kLines];
                FOVEAL_UNROLL for (i32 j = 0; j < kLines; ++j) line[j] =
                    (Ints)V::load_bytes(lines[j] + at);
                FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) {
                  const auto x =
                      (Ints)V::in_register(read<Floats>(units + r * GroupedRows::kPitch + at));
                  FOVEAL_UNROLL for (i32 j = 0; j < kLines; ++j) products[r][j] =
                      V::add_pair_products(x, line[j], products[r][j]);
                }
              });
          FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) {
            FOVEAL_UNROLL for (i32 j = 0; j < kLines; ++j) {
              const Floats product =
                  __builtin_convertvector(products[r][j], Floats) * groups[r].unit;
              totals[r][first + j] += product * scales[j];
            }
          }
          continue;
        }
      }
      Floats products[kRows][kLines] = {};
      along_group<V, kLines>(
          lines, group, ahead, [&](i64 at) __attribute__((always_inline)) {
            FOVEAL_UNROLL for (i32 j = 0; j < kLines; ++j) {
              Floats line[2];
              load_two<V, kType>(lines[j] + at, line);
              FOVEAL_UNROLL for (i32 half = 0; half < 2; ++half) {
                FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) {
                  const auto x =
                      read<Floats>(values + r * GroupedRows::kPitch + at + half * V::kLanes);
                  products[r][j] = V::in_register(V::fma(x, line[half], products[r][j]));
                }
              }
            }
          });
      FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) {
        FOVEAL_UNROLL for (i32 j = 0; j < kLines; ++j) totals[r][first + j] +=
            products[r][j] * scales[j];
      }
    }
  }
  FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r, sums += sums_pitch) {
    const Quad four = V::sum_each(totals[r][0], totals[r][1], totals[r][2], totals[r][3]);
    write(sums, read<Quad>(sums) + four * (kType == Scalar::e4m3 ? kE4m3OverF16 : 1));
  }
}

template <class V>
void dot_bytes(const GroupedRows& rows, const Bytes& w, float* sums, i64 sums_pitch) {
  for (i32 column = 0; column < w.lines; column += 4) {
    for_each_tile(
        rows.count, [&]<i32 kRows>(i32 row) __attribute__((always_inline)) {
          const auto tile = w.dtype == Scalar::i8 ? byte_tile<V, Scalar::i8, kRows>
                                                  : byte_tile<V, Scalar::e4m3, kRows>;
          tile(rows, row, w, column, sums + row * sums_pitch + column, sums_pitch);
        });
  }
}

}  // namespace foveal::cpu
