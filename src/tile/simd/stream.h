// Products of a few rows with lines that are read once, where they lie, and widened in registers.
#pragma once

#include "tile/simd/move.h"

namespace foveal::cpu {

/// The rows of the largest register tile. Eight were no faster, on AVX2 or AVX-512.
inline constexpr i32 kStreamRows = 4;

/// How many vectors of the lines a register tile of `kRows` rows takes at once.
template <class V, i32 kRows>
inline constexpr i32 kStreamVectors = kRows == 4 && V::kRegisters < 32 ? 2 : 4;

/// How many lines sum_lines() crosses together. Long ones are each a stream to the processor's
/// prefetcher, which loses track of more than about 16.
FOVEAL_INLINE i32 lines_together(const Lines& lines) { return lines.length <= 256 ? 32 : 16; }

/// Calls visit.operator()<rows>(first_row) for tiles of 4, 2 and 1 rows.
template <class Visit>
FOVEAL_INLINE void for_each_tile(i32 rows, const Visit& visit) {
  i32 row = 0;
  for (; row + kStreamRows <= rows; row += kStreamRows) visit.template operator()<kStreamRows>(row);
  if ((rows & 2) != 0) visit.template operator()<2>(row);
  if ((rows & 1) != 0) visit.template operator()<1>(rows - 1);
}

/// Prefetches as fast as the lines are used up. Each tile of rows reads them all, so each does a
/// share: memory would otherwise be idle for all tiles but one.
class Pacer {
 public:
  FOVEAL_INLINE Pacer(const Prefetcher& ahead, i32 rows) : ahead_(ahead) {
    const i32 tiles = rows / kStreamRows + __builtin_popcount(rows % kStreamRows);
    line_share_ = ceil_div(kCacheLine, tiles);
  }

  /// For each `kBytes` that a tile reads.
  template <i32 kBytes>
  FOVEAL_INLINE void keep_pace() {
    constexpr u32 kReadsOfLine = ceil_div(kCacheLine, kBytes);
    FOVEAL_UNROLL for (i32 at = 0; at < kBytes; at += kCacheLine) {
      ahead_.advance((line_share_ + kReadsOfLine - 1) / kReadsOfLine);
    }
  }

  [[nodiscard]] FOVEAL_INLINE const Prefetcher& prefetcher() const { return ahead_; }

 private:
  Prefetcher ahead_;
  portable::u64 line_share_ = 0;
};

/// Adds the dot products of `kRows` rows with four lines.
template <class V, Scalar kType, i32 kRows>
FOVEAL_INLINE void dot_tile(const StreamProduct& p, i32 row, const char* const (&lines)[4],
                            i32 length, float* to, Pacer& pacer) {
  using Floats = typename V::Floats;
  constexpr i32 kLines = kStreamVectors<V, kRows>;
  constexpr i32 kBytes = portable::bytes_of(kType);
  const float* rows = p.rows + row * p.pitch;
  Floats sums[kRows][4] = {};
  FOVEAL_UNROLL for (i32 first = 0; first < 4; first += kLines) {
    const auto add = [&](i64 at, i32 count) __attribute__((always_inline)) {
      pacer.keep_pace<kLines * V::kLanes * kBytes>();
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
  Pacer pacer(*p.ahead, p.row_count);
  for (i32 first = 0; first < lines.count; first += 4) {
    // Past the last line, it is read again; those sums land in the padding.
    const char* four[4];
    FOVEAL_UNROLL for (i32 j = 0; j < 4; ++j) four[j] = line_at(lines, first + j);
    for_each_tile(
        p.row_count, [&]<i32 kRows>(i32 row) __attribute__((always_inline)) {
          dot_tile<V, kType, kRows>(p, row, four, lines.length, p.sums + first, pacer);
        });
  }
  *p.ahead = pacer.prefetcher();
}

/// Adds the weighted lines `span` to `kVectors` vectors of `kRows` rows. A vector takes `count`
/// elements.
template <class V, Scalar kType, i32 kRows, i32 kVectors>
FOVEAL_INLINE void sum_tile(const StreamProduct& p, const Lines& lines, portable::Range span,
                            i32 row, i64 column, i32 count, Pacer& pacer) {
  using Floats = typename V::Floats;
  constexpr i32 kBytes = portable::bytes_of(kType);
  const float* weights = p.rows + row * p.pitch;
  const i64 offset = lines.offset + column * kBytes;

  Floats sums[kRows][kVectors] = {};
  for (i64 j = span.begin; j < span.end; ++j) {
    pacer.keep_pace<kVectors * V::kLanes * kBytes>();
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
  Pacer pacer(*p.ahead, p.row_count);
  const i32 together = lines_together(lines);
  for (i32 first = 0; first < lines.count; first += together) {
    const portable::Range span{first, lesser(first + together, lines.count)};
    for_each_tile(
        p.row_count, [&]<i32 kRows>(i32 row) __attribute__((always_inline)) {
          constexpr i32 kVectors = kStreamVectors<V, kRows>;
          i64 at = 0;
          for (; at + kVectors * V::kLanes <= lines.length; at += kVectors * V::kLanes) {
            sum_tile<V, kType, kRows, kVectors>(p, lines, span, row, at, V::kLanes, pacer);
          }
          for (; at < lines.length; at += V::kLanes) {
            sum_tile<V, kType, kRows, 1>(p, lines, span, row, at, lines.length - at, pacer);
          }
        });
  }
  *p.ahead = pacer.prefetcher();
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
