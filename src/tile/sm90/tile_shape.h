// How an operand of Hopper's tile product lies in shared memory, for kernels and planner alike.
#pragma once

#include "base/integers.h"

namespace foveal::portable {

/// The contiguous axis is cut into panels that are 128 bytes wide and swizzled. A panel holds all
/// the rows, and is what one TMA box fills.
struct TileShape {
  static constexpr i32 kRowBytes = 128;

  Scalar dtype = Scalar::none;
  i32 extent = 0;           ///< Along the axis that the product keeps: a multiple of 8.
  i32 depth = 0;            ///< Along the axis that it sums over: a multiple of 32 bytes.
  bool transposed = false;  ///< Whether `extent` is the contiguous axis, and not `depth`.

  [[nodiscard]] FOVEAL_INLINE constexpr i32 rows() const { return transposed ? depth : extent; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 panel_columns() const {
    return kRowBytes / bytes_of(dtype);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 columns() const { return transposed ? extent : depth; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 panels() const {
    return ceil_div(columns(), panel_columns());
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 last_panel_columns() const {
    return columns() - (panels() - 1) * panel_columns();
  }
  /// Which of its PanelMaps it needs.
  [[nodiscard]] FOVEAL_INLINE constexpr bool reads_whole_map() const {
    return columns() >= panel_columns();
  }
  [[nodiscard]] FOVEAL_INLINE constexpr bool reads_last_map() const {
    return last_panel_columns() < panel_columns();
  }
  /// Of a row, over all the panels and without what is left of the last.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 used_row_bytes() const {
    return columns() * bytes_of(dtype);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 panel_bytes() const { return rows() * kRowBytes; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 bytes() const { return panels() * panel_bytes(); }
};

}  // namespace foveal::portable
