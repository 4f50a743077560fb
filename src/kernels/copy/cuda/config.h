// The kernel that copies an array from one layout to another.
#pragma once

#include "base/arrays.h"

namespace foveal::portable {

struct StridedCopyConfig {
  i32 side = 64;    ///< Of a tile.
  i32 chunks = 16;  ///< In a row of a tile that is copied by chunks.
  u32 threads = 256;
};

/// The three outer axes are flattened into rows.
struct StridedCopyParams {
  Array from, to;
  i64 heads = 0;
  i64 length = 0;
  i64 rows = 0;
  i64 columns = 0;
  i64 padded_columns = 0;  ///< Those past `columns` are filled with zeros.
  /// Whether the rows of `from` are contiguous, and those of `to` whole, aligned 16-byte chunks.
  bool by_chunks = false;

  [[nodiscard]] FOVEAL_INLINE constexpr i64 tile_columns(const StridedCopyConfig& c) const {
    return by_chunks ? c.chunks * 16 / bytes_of(from.dtype) : c.side;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i64 tiles(const StridedCopyConfig& c) const {
    return ceil_div<i64>(rows, c.side) * ceil_div(padded_columns, tile_columns(c));
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i64 row_offset(const Array& array, i64 row) const {
    const i64 matrix = row / length;
    return array.offset(matrix / heads, matrix % heads, row % length);
  }
};

}  // namespace foveal::portable
