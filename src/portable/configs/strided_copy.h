// The kernel that copies an array from one layout to another.
#pragma once

#include "portable/arrays.h"

namespace foveal::portable {

struct StridedCopyConfig {
  i32 side = 64;  ///< Of a tile.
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

  [[nodiscard]] FOVEAL_INLINE constexpr i64 tiles(i64 side) const {
    return ceil_div(rows, side) * ceil_div(padded_columns, side);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i64 row_offset(const Array& array, i64 row) const {
    const i64 matrix = row / length;
    return array.offset(matrix / heads, matrix % heads, row % length);
  }
};

}  // namespace foveal::portable
