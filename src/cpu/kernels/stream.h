// Products of a few rows with lines that are read once, where they lie, and widened in registers.
#pragma once

#include "cpu/kernels/move.h"

namespace foveal::cpu {

/// How many vectors of the lines a register tile of `kRows` rows takes at once.
template <class V, i32 kRows>
inline constexpr i32 kStreamVectors = kRows == 4 && V::kRegisters < 32 ? 2 : 4;

/// The lines that sum_lines() crosses together: few enough to stay in L1 at any stride.
inline constexpr i32 kSumLines = 16;

/// Calls visit.operator()<rows>(first_row) for tiles of 4, 2 and 1 rows.
template <class Visit>
FOVEAL_INLINE void for_each_tile(i32 rows, const Visit& visit) {
  i32 row = 0;
  for (; row + 4 <= rows; row += 4) visit.template operator()<4>(row);
  if ((rows & 2) != 0) visit.template operator()<2>(row);
  if ((rows & 1) != 0) visit.template operator()<1>(rows - 1);
}

/// Prefetches as much as one round of a tile reads. Only the first rows' tile does, as the others
/// read the same lines again.
template <i32 kRead>
FOVEAL_INLINE void keep_pace(Prefetcher& ahead, i32 row) {
  if (row != 0) return;
  FOVEAL_UNROLL for (i32 at = 0; at < kRead; at += kCacheLine) {
    ahead.advance(lesser(kRead, kCacheLine));
  }
}

/// Adds the dot products of `kRows` rows with four lines.
template <class V, Scalar kType, i32 kRows>
FOVEAL_INLINE void dot_tile(const StreamProduct& p, i32 row, const char* const (&lines)[4],
                            i32 length, float* to, Prefetcher& ahead) {
  using Floats = typename V::Floats;
  constexpr i32 kLines = kStreamVectors<V, kRows>;
  constexpr i32 kBytes = portable::bytes_of(kType);
  const float* rows = p.rows + row * p.pitch;
  Floats sums[kRows][4] = {};
  FOVEAL_UNROLL for (i32 first = 0; first < 4; first += kLines) {
    const auto add = [&](i64 at, i32 count) __attribute__((always_inline)) {
      keep_pace<kLines * V::kLanes * kBytes>(ahead, row);
      Floats line[kLines];
      FOVEAL_UNROLL for (i32 j = 0; j < kLines; ++j) {
        line[j] = widen<V, kType>(lines[first + j] + at * kBytes, count);
      }
      FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) {
        const Floats x = V::in_register(read<Floats>(rows + r * p.pitch + at));
        FOVEAL_UNROLL for (i32 j = 0; j < kLines; ++j) {
          sums[r][first + j] = V::fma(x, line[j], sums[r][first + j]);
        }
      }
    };
    i64 at = 0;
    for (; at + V::kLanes <= length; at += V::kLanes) add(at, V::kLanes);
    if (at < length) add(at, (length - at) % V::kLanes);
  }
  FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) {
    float* at = to + (row + r) * p.sums_pitch;
    write(at, read<Quad>(at) + V::sum_each(sums[r][0], sums[r][1], sums[r][2], sums[r][3]));
  }
}

template <class V, Scalar kType>
void dot_lines_of(const StreamProduct p, const Lines lines) {
  Prefetcher ahead = *p.ahead;
  for (i32 first = 0; first < lines.count; first += 4) {
    // Past the last line, it is read again; those sums land in the padding.
    const char* four[4];
    FOVEAL_UNROLL for (i32 j = 0; j < 4; ++j) four[j] = line_at(lines, first + j);
    for_each_tile(
        p.row_count, [&]<i32 kRows>(i32 row) __attribute__((always_inline)) {
          dot_tile<V, kType, kRows>(p, row, four, lines.length, p.sums + first, ahead);
        });
  }
  *p.ahead = ahead;
}

/// Adds the weighted lines `span` to `kVectors` vectors of `kRows` rows. A vector takes `count`
/// elements.
template <class V, Scalar kType, i32 kRows, i32 kVectors>
FOVEAL_INLINE void sum_tile(const StreamProduct& p, const Lines& lines, portable::Range span,
                            i32 row, i64 column, i32 count, Prefetcher& ahead) {
  using Floats = typename V::Floats;
  constexpr i32 kBytes = portable::bytes_of(kType);
  const float* weights = p.rows + row * p.pitch;
  const i64 offset = lines.offset + column * kBytes;

  Floats sums[kRows][kVectors] = {};
  for (i64 j = span.begin; j < span.end; ++j) {
    keep_pace<kVectors * V::kLanes * kBytes>(ahead, row);
    Floats line[kVectors];
    FOVEAL_UNROLL for (i32 v = 0; v < kVectors; ++v) {
      line[v] = widen<V, kType>(lines.starts[j] + offset + v * V::kLanes * kBytes, count);
    }
    FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) {
      const Floats weight = V::splat(weights[r * p.pitch + j]);
      FOVEAL_UNROLL for (i32 v = 0; v < kVectors; ++v) {
        sums[r][v] = V::fma(weight, line[v], sums[r][v]);
      }
    }
  }
  FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) {
    FOVEAL_UNROLL for (i32 v = 0; v < kVectors; ++v) {
      float* at = p.sums + (row + r) * p.sums_pitch + column + v * V::kLanes;
      write(at, read<Floats>(at) + sums[r][v]);
    }
  }
}

template <class V, Scalar kType>
void sum_lines_of(const StreamProduct p, const Lines lines) {
  Prefetcher ahead = *p.ahead;
  for (i32 first = 0; first < lines.count; first += kSumLines) {
    const portable::Range span{first, lesser(first + kSumLines, lines.count)};
    for_each_tile(
        p.row_count, [&]<i32 kRows>(i32 row) __attribute__((always_inline)) {
          constexpr i32 kVectors = kStreamVectors<V, kRows>;
          i64 at = 0;
          for (; at + kVectors * V::kLanes <= lines.length; at += kVectors * V::kLanes) {
            sum_tile<V, kType, kRows, kVectors>(p, lines, span, row, at, V::kLanes, ahead);
          }
          for (; at < lines.length; at += V::kLanes) {
            sum_tile<V, kType, kRows, 1>(p, lines, span, row, at, lines.length - at, ahead);
          }
        });
  }
  *p.ahead = ahead;
}

template <class V>
void dot_lines(const StreamProduct& product, const Lines& lines) {
  with_type(lines.dtype, [&]<Scalar kType>() { dot_lines_of<V, kType>(product, lines); });
}

template <class V>
void sum_lines(const StreamProduct& product, const Lines& lines) {
  with_type(lines.dtype, [&]<Scalar kType>() { sum_lines_of<V, kType>(product, lines); });
}

}  // namespace foveal::cpu
