// Kernels for packed 4-bit weights. A vector runs across the columns of a strip.
#pragma once

#include "tile/simd/stream.h"
#include "tile/simd/whole_rows.h"

namespace foveal::cpu {

using portable::Packing;

inline constexpr i32 kWordRowBytes = Packing::kColumns * 4;

/// sums = rows @ codes for one group, in the rows' units. A mask leaves two neighbours along the
/// depth, as a pair of 16-bit integers.
template <class V, i32 kRows, i32 kVectors>
FOVEAL_INLINE void whole_nibble_sums(const Nibbles& w, const char* codes, const u16* units,
                                     i32 depth, typename V::Floats (&sums)[kRows][kVectors]) {
  using Ints = typename V::Ints;
  Ints totals[kRows][kVectors] = {};
  for (const u16* end = units + depth; units != end;
       units += Packing::kRows, codes += w.block_bytes) {
    FOVEAL_UNROLL for (i32 t = 0; t < Packing::kWordRows; ++t) {
      prefetch(codes + w.strip_bytes + t * kWordRowBytes);
      Ints words[kVectors];
      FOVEAL_UNROLL for (i32 v = 0; v < kVectors; ++v) {
        words[v] = read<Ints>(codes + t * kWordRowBytes + v * sizeof(Ints));
      }
      FOVEAL_UNROLL for (i32 nibble = 0; nibble < 4; ++nibble) {
        Ints pairs[kVectors];
        FOVEAL_UNROLL for (i32 v = 0; v < kVectors; ++v) {
          const auto shifted = (Ints)((typename V::Shorts)words[v] >> 4 * nibble);
          pairs[v] = nibble < 3 ? shifted & 0x000F000F : shifted;
        }
        FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) {
          const auto x = (Ints)V::splat(
              read<float>(units + r * GroupedRows::kPitch + Packing::row_of(t, nibble)));
          V::add_pair_products(x, pairs, totals[r]);
        }
      }
    }
  }
  FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) {
    FOVEAL_UNROLL for (i32 v = 0; v < kVectors; ++v) {
      sums[r][v] = __builtin_convertvector(totals[r][v], typename V::Floats);
    }
  }
}

/// sums = rows @ (codes - zeros), in floats that group_rows() has multiplied by kNibbleFactors.
template <class V, i32 kRows, i32 kVectors>
FOVEAL_INLINE void float_nibble_sums(const Nibbles& w, const char* codes, const float* values,
                                     const float* zeros, i32 depth,
                                     typename V::Floats (&sums)[kRows][kVectors]) {
  using Floats = typename V::Floats;
  using Ints = typename V::Ints;
  constexpr i32 kChains =
      portable::clamped(8 / (kRows * kVectors), 1, 4);  // To hide FMA's latency.
  Floats chains[kChains][kRows][kVectors] = {};
  Floats raised_zeros[4][kVectors];
  FOVEAL_UNROLL for (i32 nibble = 0; nibble < 4; ++nibble) {
    FOVEAL_UNROLL for (i32 v = 0; v < kVectors; ++v) {
      raised_zeros[nibble][v] =
          read<Floats>(zeros + v * V::kLanes) * static_cast<float>(1 << nibble * 4);
    }
  }
  for (const float* end = values + depth; values != end;
       values += Packing::kRows, codes += w.block_bytes) {
    _Pragma("GCC unroll 1") for (i32 t = 0; t < Packing::kWordRows; ++t) {
      prefetch(codes + w.strip_bytes + t * kWordRowBytes);
      Ints words[kVectors];
      FOVEAL_UNROLL for (i32 v = 0; v < kVectors; ++v) {
        words[v] = read<Ints>(codes + t * kWordRowBytes + v * sizeof(Ints));
      }
      FOVEAL_UNROLL for (i32 nibble = 0; nibble < Packing::kCodesInWord; ++nibble) {
        Floats masked[kVectors];
        FOVEAL_UNROLL for (i32 v = 0; v < kVectors; ++v) {
          if (nibble == 4) words[v] >>= 16;
          masked[v] = __builtin_convertvector(words[v] & 15 << nibble % 4 * 4, Floats) -
                      raised_zeros[nibble % 4][v];
        }
        FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) {
          const Floats x = V::splat(values[r * GroupedRows::kPitch + Packing::row_of(t, nibble)]);
          FOVEAL_UNROLL for (i32 v = 0; v < kVectors; ++v) {
            Floats& chain = chains[nibble % kChains][r][v];
            chain = V::fma(x, masked[v], chain);
          }
        }
      }
    }
  }
  FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) {
    FOVEAL_UNROLL for (i32 v = 0; v < kVectors; ++v) {
      sums[r][v] = chains[0][r][v];
      FOVEAL_UNROLL for (i32 c = 1; c < kChains; ++c) sums[r][v] += chains[c][r][v];
    }
  }
}

template <class V>
FOVEAL_INLINE const char* codes_at(const Nibbles& w, i32 column) {
  return w.codes + column / Packing::kColumns * w.strip_bytes + column % Packing::kColumns * 4;
}

template <class V, i32 kRows, i32 kVectors>
__attribute__((noinline)) void nibble_tile(const GroupedRows& rows, i32 row, const Nibbles& given,
                                           i32 column, float* sums, i64 sums_pitch) {
  using Floats = typename V::Floats;
  const Nibbles w = given;
  const char* codes = codes_at<V>(w, column);
  const RowGroup* groups = rows.groups + row;
  const float* scales = w.scales + column;
  const float* zeros = w.zeros + column;
  for (i32 at = 0; at < rows.depth; at += rows.group_depth) {
    const i32 depth = lesser(rows.group_depth, rows.depth - at);
    const i64 first = row * GroupedRows::kPitch + at;
    const auto add = [&](i32 r, i32 v, Floats sum) __attribute__((always_inline)) {
      float* to = sums + r * sums_pitch + v * V::kLanes;
      write(to, V::fma(sum, read<Floats>(scales + v * V::kLanes), read<Floats>(to)));
    };
    Floats products[kRows][kVectors];
    if (kHasPairProducts<V> && all_whole<kRows>(groups)) {
      if constexpr (kHasPairProducts<V>)
        whole_nibble_sums<V>(w, codes, rows.units + first, depth, products);
      FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) {
        FOVEAL_UNROLL for (i32 v = 0; v < kVectors; ++v) {
          add(r, v,
              (products[r][v] - read<Floats>(zeros + v * V::kLanes) * groups[r].unit_sum) *
                  groups[r].unit);
        }
      }
    } else {
      float_nibble_sums<V>(w, codes, rows.values + first, zeros, depth, products);
      FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) {
        FOVEAL_UNROLL for (i32 v = 0; v < kVectors; ++v) { add(r, v, products[r][v]); }
      }
    }
    codes += depth / Packing::kRows * w.block_bytes;
    groups += rows.count;
    scales += w.scales_pitch;
    zeros += w.zeros_pitch;
  }
}

template <class V>
void dot_nibbles(const GroupedRows& rows, const Nibbles& w, float* sums, i64 sums_pitch) {
  constexpr i32 kVectors = lesser(Packing::kColumns / V::kLanes, 2);
  for (i32 column = 0; column < w.columns; column += kVectors * V::kLanes) {
    for_each_tile(
        rows.count, [&]<i32 kRows>(i32 row) __attribute__((always_inline)) {
          nibble_tile<V, kRows, kVectors>(rows, row, w, column, sums + row * sums_pitch + column,
                                          sums_pitch);
        });
  }
}

template <class V>
void unpack_nibbles(const Nibbles& given, i32 depth, float* to, i32 width, i64 panel_size) {
  using Floats = typename V::Floats;
  using Ints = typename V::Ints;
  const Nibbles w = given;
  for (i32 column = 0; column < w.columns; column += V::kLanes) {
    const auto scale = read<Floats>(w.scales + column);
    const auto zero = read<Floats>(w.zeros + column);
    const char* codes = codes_at<V>(w, column);
    float* rows = to + column / width * panel_size + column % width;
    for (i32 at = 0; at < depth; at += Packing::kRows, codes += w.block_bytes) {
      for (i32 t = 0; t < Packing::kWordRows; ++t) {
        const auto words = read<Ints>(codes + t * kWordRowBytes);
        FOVEAL_UNROLL for (i32 nibble = 0; nibble < Packing::kCodesInWord; ++nibble) {
          const Floats code = __builtin_convertvector(words >> 4 * nibble & 15, Floats);
          write(rows + i64{at + Packing::row_of(t, nibble)} * width, (code - zero) * scale);
        }
      }
    }
  }
}

}  // namespace foveal::cpu
