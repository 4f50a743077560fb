// The operands of the kernels that multiply a few rows by a matmul's weights.
#pragma once

#include "tile/simd/lines.h"

namespace foveal::cpu {

/// What is known of one row, over one group of the depth.
struct RowGroup {
  float unit = 0;      ///< What 1 stands for among the row's integers. 0 if it has none.
  float unit_sum = 0;  ///< The sum of those integers.
};

/// A few rows of floats, cut along the depth into groups. The depth is a multiple of 32.
struct GroupedRows {
  static constexpr i32 kMostDepth = 4096;
  static constexpr i64 kPitch = kMostDepth + 32;

  float* values;
  portable::u16* units;  ///< The same as 16-bit integers, in the groups that have a unit.
  RowGroup* groups;      ///< [group, row]
  i32 count;
  i32 depth;
  i32 group_depth;
};

/// Dense columns of a matrix. The depth, and that of a group, are multiples of kDepth.
struct Columns {
  static constexpr i32 kDepth = 128;

  const char* first;
  i64 column_bytes;  ///< From one column to the next.
  i32 count;
  Scalar dtype;
  const float* scales;  ///< [group, column]
  i64 scales_pitch;
};

/// Whole strips and blocks of packed weights.
struct Nibbles {
  const char* codes;
  i64 strip_bytes;  ///< From one strip to the next.
  i64 block_bytes;
  i32 columns;
  const float* scales;  ///< [group, column]
  i64 scales_pitch;
  const float* zeros;
  i64 zeros_pitch;
};

}  // namespace foveal::cpu
