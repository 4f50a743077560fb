// One build of the CDNA attention kernel, its LDS, and what a launch hands it.
#pragma once

#include "ops/attention/score.h"
#include "ops/attention/tiles.h"
#include "tile/cdna/config.h"

namespace foveal::portable {

struct CdnaAttentionConfig {
  Scalar q = Scalar::none;
  Scalar kv = Scalar::none;
  Scalar mask = Scalar::none;
  /// 1 if an 8-bit cache's scales are read for each key. They then have these dtypes.
  i32 token_scales = 0;
  Scalar k_scale = Scalar::none;
  Scalar v_scale = Scalar::none;
  KeyStorage storage = KeyStorage::in_place;
  i32 head_dim = 0;  ///< Up to a whole 16 bytes of k.
  i32 v_dim = 0;     ///< The same.
  i32 mask_prepared = 0;
  i32 drafts = 0;
  ScoreFeatures scores;

  /// A wave's rows. With 32, K and V pass through LDS; with 16 they go straight to registers.
  i32 side = 32;
  i32 row_waves = 1;
  i32 key_waves = 1;   ///< They have the same rows, and each takes a share of a step's keys.
  i32 keys = 0;        ///< In a step.
  i32 width = 0;       ///< v_dim, up to whole groups of blocks.
  i32 spread = 1;      ///< Of V's columns.
  i32 prefetches = 1;  ///< 0 if the registers cannot hold a step's K and V.
  i32 blocks_per_unit = 1;

  /// What MFMA multiplies. An 8-bit value widens to it exactly.
  [[nodiscard]] FOVEAL_INLINE constexpr Scalar operand() const {
    return q == Scalar::e4m3 ? Scalar::bf16 : q;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr bool quantised() const { return bytes_of(kv) == 1; }
  [[nodiscard]] FOVEAL_INLINE constexpr bool staged() const { return side == 32; }

  [[nodiscard]] FOVEAL_INLINE constexpr i32 rows() const { return side * row_waves; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 waves() const { return row_waves * key_waves; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 simd_waves() const {
    return blocks_per_unit * waves() / kSimds;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 threads() const { return kWaveLanes * waves(); }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 wave_keys() const { return keys / key_waves; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 row_lanes() const { return kWaveLanes / side; }

  /// The neighbouring channels of a key that a lane takes at once.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 run() const {
    return 16 / bytes_of(staged() ? operand() : kv);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 depth() const {
    return round_up(head_dim, run() * row_lanes());
  }

  /// Of one thread's part of a split tile: its results, and a quad for its base and sum.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 part_floats() const { return width / row_lanes() + 4; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 part_bytes() const {
    return 4 * part_floats() * kWaveLanes * row_waves;
  }

  /// LDS holds two buffers of K and two of V; after the last step, a part or the result's slices.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 lds_bytes() const {
    const i32 step =
        lds_tile_bytes(operand(), keys, depth()) + lds_tile_bytes(operand(), keys, width);
    const i32 ending =
        greater(key_waves > 1 ? part_bytes() : 0, row_waves * slice_bytes(side, spread));
    return greater(staged() ? 2 * step : 0, ending);
  }
};

struct CdnaAttentionParams {
  AttentionProblem problem;
  AttentionTiling tiling;
  Divisor pack;
  Divisor group;
  Divisor page_size;
  CdnaWork work;
};

}  // namespace foveal::portable
