// One build of the CDNA matmul kernel, its LDS, and what a launch hands it.
#pragma once

#include "ops/matmul/tiles.h"
#include "tile/cdna/config.h"

namespace foveal::portable {

/// A, or B's transpose, as a tile sees it: lines, each as long as the product is deep.
struct CdnaOperandConfig {
  i32 lines = 0;
  i32 waves = 1;       ///< That share the lines out.
  i32 transposed = 0;  ///< Whether its rows in memory run across its depth, not along it.
  i32 spread = 1;

  [[nodiscard]] FOVEAL_INLINE constexpr i32 wave_lines() const { return lines / waves; }
};

struct CdnaMatmulConfig {
  Scalar dtype = Scalar::none;
  CdnaOperandConfig a, b;
  i32 stages = 2;
  i32 blocks_per_unit = 1;

  [[nodiscard]] FOVEAL_INLINE constexpr i32 depth() const {
    return kLdsPanelBytes / bytes_of(dtype);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 waves() const { return a.waves * b.waves; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 threads() const { return kWaveLanes * waves(); }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 part_bytes() const { return 4 * a.lines * b.lines; }

  [[nodiscard]] FOVEAL_INLINE constexpr i32 tile_bytes(const CdnaOperandConfig& x) const {
    return x.transposed != 0 ? lds_tile_bytes(dtype, depth(), x.lines)
                             : lds_tile_bytes(dtype, x.lines, depth());
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 lds_bytes() const {
    return greater(stages * (tile_bytes(a) + tile_bytes(b)), waves() * slice_bytes(32, b.spread));
  }
};

struct CdnaMatmulParams {
  MatmulProblem problem;
  MatmulTiling tiling;
  CdnaWork work;
};

}  // namespace foveal::portable
