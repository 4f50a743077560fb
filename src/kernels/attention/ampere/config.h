// One build of the Ampere attention kernel, its shared memory, and what a launch hands it.
#pragma once

#include "ops/attention/score.h"
#include "ops/attention/tiles.h"
#include "tile/sm80/config.h"

namespace foveal::portable {

struct AmpereAttentionConfig {
  Scalar q = Scalar::none;
  Scalar kv = Scalar::none;
  Scalar mask = Scalar::none;
  i32 head_dim = 0;
  i32 v_dim = 0;
  i32 rows = 0;  ///< 16 x row_blocks x row_warps; or 8, and then half of each product is idle.
  i32 keys = 0;
  i32 row_blocks = 1;    ///< Of 16 rows, for each warp.
  i32 column_warps = 1;  ///< They form the same scores, and each takes a share of V's columns.
  i32 blocks_per_unit = 1;
  i32 holds_q = 0;       ///< Whether Q stays in registers.
  i32 mask_strided = 0;  ///< Whether its keys lie apart.
  i32 mask_prepared = 0;
  i32 tables = 0;
  i32 drafts = 0;  ///< Whether there is a draft mask.
  ScoreFeatures scores;

  /// What the tensor cores multiply. An 8-bit value widens to it exactly.
  [[nodiscard]] FOVEAL_INLINE constexpr Scalar operand() const {
    return q == Scalar::e4m3 ? Scalar::bf16 : q;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr bool quantised() const { return bytes_of(kv) == 1; }
  /// Whether each step needs a KeyNote for each key.
  [[nodiscard]] FOVEAL_INLINE constexpr bool noted() const { return tables != 0 || quantised(); }

  [[nodiscard]] FOVEAL_INLINE constexpr i32 row_warps() const {
    return ceil_div(rows, 16 * row_blocks);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 threads() const {
    return Warp::kLanes * row_warps() * column_warps;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 depth() const { return round_up(head_dim, 16); }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 width() const {
    return round_up(v_dim, 16 * column_warps);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 warp_width() const { return width() / column_warps; }
  /// Of one thread's part of a split tile: its results, and each row's base and sum.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 part_floats() const {
    return row_blocks * (warp_width() / 2 + 4);
  }

  // Shared memory holds Q, K, V, and then two steps' notes.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 k_offset() const {
    return panel_tile_bytes(operand(), rows, depth());
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 v_offset() const {
    return k_offset() + panel_tile_bytes(operand(), keys, depth());
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 notes_offset() const {
    return v_offset() + panel_tile_bytes(operand(), keys, width());
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 shared_bytes() const;
};

/// Where a key of a paged, beam-indexed or quantised cache lies, and its scales.
struct alignas(16) KeyNote {
  KeySlot slot;
  float k_scale;
  float v_scale;
};

FOVEAL_INLINE constexpr i32 AmpereAttentionConfig::shared_bytes() const {
  const i32 notes = noted() ? 2 * keys * static_cast<i32>(sizeof(KeyNote)) : 0;
  return greater(notes_offset() + notes, threads() / Warp::kLanes * kStagedBytes);
}

struct AmpereAttentionParams {
  AttentionProblem problem;
  AttentionTiling tiling;
  Divisor pack;
  Divisor group;
  Divisor page_size;
  SharedWork work;
};

}  // namespace foveal::portable
