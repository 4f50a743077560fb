// One build of the Ampere matmul kernel, its shared memory, and what a launch hands it.
#pragma once

#include "ops/matmul/tiles.h"
#include "tile/sm80/config.h"

namespace foveal::portable {

struct AmpereMatmulConfig {
  Scalar dtype = Scalar::none;
  i32 rows = 0;
  i32 columns = 0;
  i32 depth = 0;
  i32 row_warps = 1;
  i32 column_warps = 1;
  i32 stages = 2;
  i32 blocks_per_unit = 1;
  /// Whether the operand's rows in memory run across its depth, not along it.
  i32 a_transposed = 0;
  i32 b_transposed = 0;

  [[nodiscard]] FOVEAL_INLINE constexpr i32 threads() const {
    return Warp::kLanes * row_warps * column_warps;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 part_floats() const {
    return rows * columns / threads();
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 operand_bytes(i32 extent, i32 transposed) const {
    return transposed != 0 ? panel_tile_bytes(dtype, depth, extent)
                           : panel_tile_bytes(dtype, extent, depth);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 stage_bytes() const {
    return operand_bytes(rows, a_transposed) + operand_bytes(columns, b_transposed);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 shared_bytes() const {
    return greater(stages * stage_bytes(), threads() / Warp::kLanes * kStagedBytes);
  }
};

struct AmpereMatmulParams {
  MatmulProblem problem;
  MatmulTiling tiling;
  SharedWork work;
};

}  // namespace foveal::portable
