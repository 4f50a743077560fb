// One build of the backward kernel, its shared memory, and what a launch hands it.
#pragma once

#include "ops/attention/gradient_problem.h"
#include "ops/attention/tiles.h"
#include "tile/sm80/config.h"

namespace foveal::portable {

/// What a block writes. It holds rows of Q and grad_out and steps through K and V, but under `keys`
/// the two change places.
enum class BackwardPass : i32 { queries, keys, mask };

struct BackwardConfig {
  BackwardPass pass = BackwardPass::queries;
  Scalar dtype = Scalar::none;
  Scalar mask = Scalar::none;
  i32 head_dim = 0;
  i32 v_dim = 0;
  i32 rows = 0;          ///< That a block holds: 16 for each warp.
  i32 step = 0;          ///< Rows of the other side.
  i32 column_warps = 1;  ///< They form the same scores, and each takes a share of the channels.
  i32 blocks_per_unit = 1;
  ScoreFeatures scores;

  [[nodiscard]] FOVEAL_INLINE constexpr bool owns_keys() const {
    return pass == BackwardPass::keys;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 warps() const { return rows / 16 * column_warps; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 threads() const { return Warp::kLanes * warps(); }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 depth() const {
    return round_up(head_dim, 16 * column_warps);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 width() const {
    return round_up(v_dim, 16 * column_warps);
  }

  // Shared memory holds the block's own pair of tiles, and then two stages. A stage is a step's
  // pair, and its queries' terms.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 pair_bytes(i32 count) const {
    return panel_tile_bytes(dtype, count, depth()) + panel_tile_bytes(dtype, count, width());
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 stage_bytes() const {
    return pair_bytes(step) +
           round_up(step * static_cast<i32>(sizeof(RowGradient)), kPanelRowBytes);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 shared_bytes() const {
    return greater(pair_bytes(rows) + 2 * stage_bytes(), warps() * kStagedBytes);
  }
};

struct BackwardParams {
  GradientProblem problem;
  AttentionTiling tiling;  ///< Of the block's own rows.
  RowGradient* terms;      ///< The pass of the queries writes them, for those that follow.
};

/// Of the two small kernels, which have one build each.
struct BackwardChoreConfig {
  i32 threads = 256;
};

struct FillParams {
  Array from;  ///< If absent, `to` is cleared.
  Array to;
  GradientSizes sizes;
};

}  // namespace foveal::portable
