// Products of a few rows with a matrix's dense columns, in groups along the depth that may each
// have a scale.
//
// A tile takes four columns, a quarter of the matrix apart. Each is followed in memory by the one
// that the next tile takes, and four long runs are what a core reads fastest.
#pragma once

#include "tile/simd/e4m3_stage.h"
#include "tile/simd/stream.h"
#include "tile/simd/whole_rows.h"

namespace foveal::cpu {

/// Where a tile is in its columns, and in its share of prefetching the next ones.
template <class V, Scalar kType, i32 kColumns>
struct ColumnCursor {
  static constexpr i32 kBytes = portable::bytes_of(kType);
  static constexpr i32 kTurn =
      kStages<V, kType> ? 2 * kCacheLine : greater(kCacheLine / kBytes, 2 * V::kLanes);

  const char* columns[kColumns];
  i64 at;
  i64 wanted;  ///< In bytes from each column.
  i64 pace;    ///< How far that moves for each cache line that is read.

  /// Calls add(part) for each two vectors up to `end`. They start at element `at + part`.
  template <class Add>
  FOVEAL_INLINE void advance_to(i64 end, const Add& add) {
    _Pragma("GCC unroll 1") for (; at < end; at += kTurn) {
      FOVEAL_UNROLL for (i32 part = 0; part < kTurn; part += 2 * V::kLanes) {
        FOVEAL_UNROLL for (i32 line = 0; line < 2 * V::kLanes * kBytes; line += kCacheLine) {
          if (part * kBytes % kCacheLine != 0) break;
          FOVEAL_UNROLL for (i32 j = 0; j < kColumns; ++j) prefetch(columns[j] + wanted);
          wanted += pace;
        }
        add(part);
      }
    }
  }
};

template <class V, i32 kRows, i32 kColumns>
FOVEAL_INLINE void whole_column_sums(ColumnCursor<V, Scalar::i8, kColumns>& cursor, i64 end,
                                     const u16* units, const RowGroup* groups,
                                     typename V::Floats (&sums)[kRows][kColumns]) {
  using Floats = typename V::Floats;
  using Ints = typename V::Ints;
  Ints totals[kRows][kColumns / 2][2] = {};
  cursor.advance_to(
      end, [&](i32 part) __attribute__((always_inline)) {
        const i64 at = cursor.at + part;
        Ints x[kRows];
        FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) {
          x[r] = (Ints)V::in_register(read<Floats>(units + r * GroupedRows::kPitch + at));
        }
        FOVEAL_UNROLL for (i32 j = 0; j < kColumns; j += 2) {
          const Ints two[] = {(Ints)V::load_bytes(cursor.columns[j] + at),
                              (Ints)V::load_bytes(cursor.columns[j + 1] + at)};
          FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) {
            V::add_pair_products(x[r], two, totals[r][j / 2]);
          }
        }
      });
  FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) {
    FOVEAL_UNROLL for (i32 j = 0; j < kColumns; ++j) {
      sums[r][j] = __builtin_convertvector(totals[r][j / 2][j % 2], Floats) * groups[r].unit;
    }
  }
}

/// Only the shorter side is held in registers.
template <class V, i32 kRows, i32 kColumns, class Row, class Column>
FOVEAL_INLINE void add_outer_product(const Row& row, const Column& column,
                                     typename V::Floats (&sums)[kRows][kColumns]) {
  constexpr bool kHoldsRows = kRows < kColumns;
  constexpr i32 kHeld = lesser(kRows, kColumns);
  typename V::Floats held[kHeld];
  FOVEAL_UNROLL for (i32 i = 0; i < kHeld; ++i) held[i] = kHoldsRows ? row(i) : column(i);
  FOVEAL_UNROLL for (i32 j = 0; j < kRows + kColumns - kHeld; ++j) {
    const auto passing = kHoldsRows ? column(j) : row(j);
    FOVEAL_UNROLL for (i32 i = 0; i < kHeld; ++i) {
      auto& sum = kHoldsRows ? sums[i][j] : sums[j][i];
      sum = V::add_word_product(held[i], passing, sum);
    }
  }
}

template <class V, Scalar kType, i32 kRows, i32 kColumns, class Stage>
FOVEAL_INLINE void float_column_sums(ColumnCursor<V, kType, kColumns>& cursor, i64 end,
                                     const float* values, Stage& stage,
                                     typename V::Floats (&sums)[kRows][kColumns]) {
  using Floats = typename V::Floats;
  Floats totals[kRows][kColumns] = {};
  cursor.advance_to(
      end, [&](i32 part) __attribute__((always_inline)) {
        if constexpr (kStages<V, kType>) stage.fill_share(cursor.columns, cursor.at, part);
        FOVEAL_UNROLL for (i32 lane = part; lane < part + 2 * V::kLanes; lane += V::kLanes) {
          const i64 at = cursor.at + lane;
          const auto row = [&](i32 r) __attribute__((always_inline)) {
            return V::in_register(read<Floats>(values + r * GroupedRows::kPitch + at));
          };
          const auto column = [&](i32 j) __attribute__((always_inline)) {
            if constexpr (kStages<V, kType>) {
              return stage.load(j, lane);
            } else {
              return V::template load<kType>(cursor.columns[j] + at * portable::bytes_of(kType));
            }
          };
          add_outer_product<V>(row, column, totals);
        }
      });
  FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) {
    FOVEAL_UNROLL for (i32 j = 0; j < kColumns; ++j) sums[r][j] = totals[r][j];
  }
}

/// `kRows` rows from `row`, times `kColumns` columns that are `apart`.
template <class V, Scalar kType, i32 kRows, i32 kColumns>
__attribute__((noinline)) void column_tile(const GroupedRows& given, i32 row, const Columns& w,
                                           i32 column, i32 apart, float* sums, i64 sums_pitch) {
  using Floats = typename V::Floats;
  const GroupedRows rows = given;
  // Each tile of rows reads the same columns, so each prefetches a share of the next.
  ColumnCursor<V, kType, kColumns> cursor{
      {},
      0,
      w.column_bytes + row * rows.depth * portable::bytes_of(kType) / rows.count,
      ceil_div(kCacheLine * kRows, rows.count)};
  i32 indices[kColumns];
  FOVEAL_UNROLL for (i32 j = 0; j < kColumns; ++j) {
    indices[j] = lesser(column + j * apart, w.count - 1);
    cursor.columns[j] = w.first + indices[j] * w.column_bytes;
  }
  alignas(kCacheLine) u16 halves[2][kColumns][kCacheLine];
  auto stage = make_stage<V, kType>(cursor.columns, rows.depth, halves);
  Floats totals[kRows][4] = {};
  const RowGroup* groups = rows.groups + row;
  for (const float* scales = w.scales; cursor.at < rows.depth;
       scales += w.scales_pitch, groups += rows.count) {
    const i64 end = lesser<i64>(cursor.at + rows.group_depth, rows.depth);
    const auto add = [&](const Floats(&products)[kRows][kColumns]) __attribute__((always_inline)) {
      FOVEAL_UNROLL for (i32 j = 0; j < kColumns; ++j) {
        const Floats scale = V::splat(scales[indices[j]]);
        FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) totals[r][j] =
            V::fma(products[r][j], scale, totals[r][j]);
      }
      asm volatile("" : "+m"(totals));  // In memory, or GCC spills the products instead.
    };
    Floats products[kRows][kColumns];
    if constexpr (kType == Scalar::i8 && kHasPairProducts<V>) {
      if (all_whole<kRows>(groups)) {
        whole_column_sums<V>(cursor, end, rows.units + row * GroupedRows::kPitch, groups, products);
        add(products);
        continue;
      }
    }
    float_column_sums<V>(cursor, end, rows.values + row * GroupedRows::kPitch, stage, products);
    add(products);
  }
  if constexpr (kStages<V, kType>) {
    FOVEAL_UNROLL for (i32 j = 0; j < kColumns; ++j) {
      if (!stage.has_nan(cursor.columns[j])) continue;
      FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) totals[r][j] = V::splat(__builtin_nanf(""));
    }
  }
  FOVEAL_UNROLL for (i32 r = 0; r < kRows; ++r) {
    const Quad four = V::sum_each(totals[r][0], totals[r][1], totals[r][2], totals[r][3]) *
                      (kStages<V, kType> ? kE4m3OverF16 : 1);
    FOVEAL_UNROLL for (i32 j = 0; j < kColumns; ++j) {
      if (column + j * apart < w.count) sums[(row + r) * sums_pitch + indices[j]] += four[j];
    }
  }
}

template <class V, Scalar kType>
void dot_columns_of(const GroupedRows& rows, const Columns& w, float* sums, i64 sums_pitch) {
  if constexpr (kStages<V, kType>) order_as_staged<V>(rows);
  const i32 quarter = ceil_div(w.count, 4);
  for (i32 column = 0; column < quarter; ++column) {
    for_each_tile(
        rows.count, [&]<i32 kRows>(i32 row) __attribute__((always_inline)) {
          constexpr i32 kColumns = kStreamVectors<V, kRows>;
          if constexpr (kColumns == 4) {
            column_tile<V, kType, kRows, 4>(rows, row, w, column, quarter, sums, sums_pitch);
          } else if constexpr (kType == Scalar::i8) {
            // Widening these twice takes less time than loading the rows twice.
            column_tile<V, kType, 2, 4>(rows, row, w, column, quarter, sums, sums_pitch);
            column_tile<V, kType, 2, 4>(rows, row + 2, w, column, quarter, sums, sums_pitch);
          } else {
            column_tile<V, kType, kRows, 2>(rows, row, w, column, quarter, sums, sums_pitch);
            column_tile<V, kType, kRows, 2>(rows, row, w, column + 2 * quarter, quarter, sums,
                                            sums_pitch);
          }
        });
  }
}

template <class V>
void dot_columns(const GroupedRows& rows, const Columns& w, float* sums, i64 sums_pitch) {
  with_type(w.dtype, [&]<Scalar kType>() { dot_columns_of<V, kType>(rows, w, sums, sums_pitch); });
}

}  // namespace foveal::cpu
