// One build of the kernel for quantised and grouped products, and its shared memory.
#pragma once

#include "ops/matmul/tiles.h"
#include "tile/sm80/config.h"

namespace foveal::portable {

/// How an operand gets to shared memory.
enum class OperandLoads : i32 { along_depth, across_depth, by_elements };

struct AmpereWeightsConfig {
  /// Each warp multiplies 32 of them.
  static constexpr i32 kColumns = 128;
  static constexpr i32 kThreads = kColumns;
  /// The depth that a lane holds in four registers.
  static constexpr i32 kSlice = 32;
  static constexpr i32 kResultPitch = kColumns + 4;

  Scalar a = Scalar::none;
  Scalar b = Scalar::none;  ///< i32 for packed weights.
  /// Only a scale that changes along the depth has a dtype here.
  Scalar a_scale = Scalar::none;
  Scalar b_scale = Scalar::none;
  i32 has_zeros = 0;
  i32 group = 0;  ///< The depth under one scale, within a step.
  i32 gated = 0;  ///< Whether a tile's columns are 64 from each half of b, for swiglu.
  OperandLoads a_loads = OperandLoads::along_depth;
  OperandLoads b_loads = OperandLoads::along_depth;
  i32 rows = 0;
  i32 stages = 2;
  i32 blocks_per_unit = 1;

  [[nodiscard]] FOVEAL_INLINE constexpr bool packed() const { return b == Scalar::i32; }
  /// What the tensor cores multiply.
  [[nodiscard]] FOVEAL_INLINE constexpr Scalar products() const {
    return bytes_of(a) == 1 ? Scalar::f16 : a;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr bool scales_groups() const {
    return a_scale != Scalar::none || b_scale != Scalar::none;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 depth() const { return bytes_of(b) == 2 ? 64 : 128; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 groups() const { return depth() / group; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 result_columns() const {
    return gated != 0 ? kColumns / 2 : kColumns;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 threads() const { return kThreads; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 part_floats() const { return rows; }

  [[nodiscard]] FOVEAL_INLINE constexpr i32 a_bytes() const { return rows * depth() * bytes_of(a); }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 stage_bytes() const {
    return a_bytes() + kColumns * (packed() ? depth() / 2 : depth() * bytes_of(b));
  }
  /// Of one step: a scale and a zero for each group of each column, and a scale for each row.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 scale_bytes() const {
    return scales_groups() ? 4 * (2 * groups() * kColumns + rows) : 0;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 shared_bytes() const {
    return greater(stages * stage_bytes() + 2 * scale_bytes(), 4 * rows * kResultPitch);
  }
};

struct AmpereWeightsParams {
  MatmulProblem problem;
  MatmulTiling tiling;
  SharedWork work;
};

}  // namespace foveal::portable
