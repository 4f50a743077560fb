// A warpgroup's share of a tile as boxes of 64 x 64 16-bit elements, which TMA moves.
#pragma once

#include "cuda/device/kernels/hopper_matmul/block_work.h"
#include "cuda/device/tile/shared_tile.h"

namespace foveal::cuda::matmul {

/// The boxes of a warpgroup count across each block of rows. The last of a block may be narrow.
template <Config kConfig, MatmulAccess kAccess>
struct Boxes {
  static constexpr i32 kCount = kConfig.boxes();
  static constexpr i32 kAcross = kCount / kConfig.row_blocks();
  static constexpr bool kByColumns = kAccess == MatmulAccess::column_boxes;

  FOVEAL_INLINE static constexpr i32 row_block(i32 box) { return box / kAcross; }
  FOVEAL_INLINE static constexpr i32 first_column(i32 box) {
    return box % kAcross * Config::kBoxColumns;
  }
  FOVEAL_INLINE static constexpr i32 width(i32 box) {
    return lesser(kConfig.columns - first_column(box), i32{Config::kBoxColumns});
  }

  /// `at` is where the warpgroup's rows start.
  FOVEAL_INLINE static Coordinates coordinates(const MatmulTile& at, i32 box) {
    const i32 row = at.row + row_block(box) * Config::kBlockRows;
    const i32 column = at.column + first_column(box);
    return {kByColumns ? row : column, kByColumns ? column : row, at.inner, at.outer};
  }

  /// Where this lane's row of an 8 x 8 matrix lies. A buffer of narrow rows is not swizzled.
  FOVEAL_INLINE static u32 matrix_row(i32 column_group, i32 buffer_width = Config::kBoxColumns) {
    const i32 row_group = thread_in_warpgroup() / 32 * 2 + lane_index() / 8 % 2;
    if constexpr (kByColumns) return swizzled(column_group * 8 + lane_index() % 8, row_group);
    const i32 row = row_group * 8 + lane_index() % 8;
    if (buffer_width == Config::kBoxColumns) return swizzled(row, column_group);
    return (row * buffer_width + column_group * 8) * 2;
  }
};

}  // namespace foveal::cuda::matmul
