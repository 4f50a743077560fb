// One build of the kernel for a few rows of a and quantised weights, and its arguments.
#pragma once

#include "ops/matmul/weights.h"

namespace foveal::portable {

struct FewRowsConfig {
  /// Of b. They are mma's rows.
  static constexpr i32 kStripColumns = Packing::kColumns;
  /// Of one warp's step.
  static constexpr i32 kDepth = 128;

  Scalar a = Scalar::none;
  Scalar b = Scalar::none;  ///< i8, e4m3, or i32 for packed weights.
  Scalar out = Scalar::none;
  Scalar c = Scalar::none;
  Scalar bias = Scalar::none;
  Scalar a_scale = Scalar::none;
  Scalar b_scale = Scalar::none;
  Activation activation = Activation::none;
  i32 scales_steps = 0;  ///< 1 if `b_scale` goes on each step's sums, and not on the result.
  i32 has_zeros = 0;
  i32 rows = 0;  ///< 8 or 16.
  i32 strips = 0;
  i32 warps = 0;
  i32 blocks_per_unit = 1;

  [[nodiscard]] FOVEAL_INLINE constexpr bool packed() const { return b == Scalar::i32; }
  /// Whether half of a tile's columns come from each half of b.
  [[nodiscard]] FOVEAL_INLINE constexpr bool gated() const {
    return activation == Activation::swiglu;
  }
  /// How many neighbours along the depth a lane takes: 16 bytes of each column.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 run() const { return packed() ? 32 : 16; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 columns() const { return strips * kStripColumns; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 result_columns() const {
    return gated() ? columns() / 2 : columns();
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 threads() const { return 32 * warps; }
  /// Of a row of sums in shared memory, in floats.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 pitch() const { return columns() + 4; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 shared_bytes() const {
    return 4 * warps * rows * pitch();
  }
};

/// All that the steps read of the problem. A block's first read of each 64 bytes of its arguments
/// takes 100 clocks, so these lie together.
struct FewRowsOperands {
  /// Strides are in bytes, and so are offsets, which fit in 32 bits.
  struct ByGroups {
    const char* data = nullptr;
    u32 group = 0;
    u32 column = 0;
  };

  const char* a = nullptr;
  const char* b = nullptr;
  u32 a_row = 0;
  u32 b_column = 0;  ///< If packed, of a strip.
  i32 m = 0;
  i32 n = 0;
  i32 k = 0;
  ScaleBlocks blocks;
  ByGroups scales;
  ByGroups zeros;
};

struct FewRowsParams {
  FewRowsOperands operands;
  MatmulProblem problem;
};

}  // namespace foveal::portable
