// A warpgroup's share of a tile as boxes of 64 rows of 128 bytes, which TMA moves.
#pragma once

#include "kernels/matmul/hopper/device/block_work.h"
#include "tile/sm90/shared_tile.h"

namespace foveal::cuda::matmul {

/// The boxes of a warpgroup count across each block of rows. The last of a block may be narrow.
template <Config kConfig, MatmulAccess kAccess, Scalar kType>
struct Boxes {
  static constexpr i32 kColumns = Config::box_columns(kType);
  static constexpr i32 kCount = kConfig.boxes(kType);
  static constexpr i32 kAcross = kCount / kConfig.result_blocks();
  static constexpr bool kByColumns = kAccess == MatmulAccess::column_boxes;

  FOVEAL_INLINE static constexpr i32 row_block(i32 box) { return box / kAcross; }
  FOVEAL_INLINE static constexpr i32 first_column(i32 box) { return box % kAcross * kColumns; }
  FOVEAL_INLINE static constexpr i32 width(i32 box) {
    return lesser(kConfig.result_columns() - first_column(box), i32{kColumns});
  }

  /// `at` is where the warpgroup's rows start.
  FOVEAL_INLINE static Coordinates coordinates(const MatmulTile& at, i32 box) {
    const i32 row = at.row + row_block(box) * Config::kBlockRows;
    const i32 column = at.column + first_column(box);
    return {kByColumns ? row : column, kByColumns ? column : row, at.inner, at.outer};
  }

  /// Where this lane's row of an 8 x 8 16-bit matrix lies. A buffer of narrow rows is not swizzled.
  FOVEAL_INLINE static u32 matrix_row(i32 column_group, i32 buffer_width = kColumns) {
    const i32 row_group = thread_in_warpgroup() / 32 * 2 + lane_index() / 8 % 2;
    if constexpr (kByColumns) return swizzled(column_group * 8 + lane_index() % 8, row_group);
    const i32 row = row_group * 8 + lane_index() % 8;
    if (buffer_width == kColumns) return swizzled(row, column_group);
    return (row * buffer_width + column_group * 8) * 2;
  }

  /// Where this lane's register i lies in a float32 box. By columns, that is two boxes of 32 rows.
  FOVEAL_INLINE static u32 float_place(i32 i, i32 buffer_width) {
    const MatmulTile first = first_element({}, thread_in_warpgroup());
    const i32 row = first.row + 8 * half_of(i);
    const i32 column = first.column + column_of(i);
    if constexpr (kByColumns) {
      return swizzled(row / kColumns * kColumns + column, row % kColumns / 4) + row % 4 * 4;
    }
    if (buffer_width == kColumns) return swizzled(row, column / 4) + column % 4 * 4;
    return (row * buffer_width + column) * 4;
  }
};

}  // namespace foveal::cuda::matmul
