// One build of Hopper's backward kernel, its shared memory, and what a launch hands it.
#pragma once

#include "ops/attention/gradient_problem.h"
#include "ops/attention/tiles.h"
#include "tile/sm80/config.h"
#include "tile/sm90/tensor_map.h"
#include "tile/sm90/tile_shape.h"

namespace foveal::portable {

/// The gradients that a launch writes. A block owns rows of Q and grad_out and steps through K and
/// V, but for the last three the sides change places.
enum class Gradients : u8 { queries, keys_and_values, keys, values };

/// A row's terms as the plain steps use them: its weights are 2 to the power of the scaled products
/// plus `shift`.
struct alignas(8) FoldedTerms {
  float shift;  ///< Infinite and positive if the row is_coarse(), and cannot be folded.
  float baseline;
};

struct HopperBackwardConfig {
  static constexpr i32 kWarpgroupRows = 64;
  static constexpr i32 kMostWarpgroups = 3;
  static constexpr i32 kControlBytes = 768;

  Gradients gradients = Gradients::queries;
  bool own_in_registers = false;
  bool skips_steps = false;  ///< The problem has mask_blocks.
  bool uniform = false;      ///< Every sequence fills its arrays.
  Scalar dtype = Scalar::none;
  Scalar mask = Scalar::none;
  i32 head_dim = 0;
  i32 v_dim = 0;
  i32 warpgroups = 2;  ///< That compute.
  i32 step = 0;        ///< Rows of the other side: a multiple of 16.
  i32 stages = 0;
  i32 own_stages = 0;
  ScoreFeatures scores;

  [[nodiscard]] FOVEAL_INLINE constexpr bool owns_keys() const {
    return gradients != Gradients::queries;
  }
  /// Whether it sums the gradient of Q or K, and that of V.
  [[nodiscard]] FOVEAL_INLINE constexpr bool sums_scored() const {
    return gradients != Gradients::values;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr bool sums_pulled() const {
    return gradients == Gradients::keys_and_values || gradients == Gradients::values;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 rows() const { return kWarpgroupRows * warpgroups; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 threads() const { return 128 * (warpgroups + 1); }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 producer_registers() const {
    return warpgroups == 3 ? 32 : owns_keys() ? 24 : 40;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 consumer_registers() const {
    return warpgroups == 3 ? 160 : owns_keys() ? 240 : 232;
  }

  /// Of so many rows of Q or K, which are scored; and of grad_out or V, which pull.
  [[nodiscard]] FOVEAL_INLINE constexpr TileShape scored_shape(i32 count) const {
    return {dtype, count, round_up(head_dim, 16), false};
  }
  [[nodiscard]] FOVEAL_INLINE constexpr TileShape pulled_shape(i32 count) const {
    return {dtype, count, round_up(v_dim, 16), false};
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 pair_bytes(i32 count) const {
    return scored_shape(count).bytes() + pulled_shape(count).bytes();
  }

  /// Of a warpgroup's own tiles. For the values' gradient it needs no V, and its result takes K's
  /// place.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 own_bytes() const {
    return sums_scored() ? pair_bytes(kWarpgroupRows)
                         : greater(scored_shape(kWarpgroupRows).bytes(),
                                   pulled_shape(kWarpgroupRows).bytes());
  }

  // Shared memory holds each warpgroup's own tiles, and then these in order.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 steps_offset() const {
    return own_stages * warpgroups * own_bytes();
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 terms_offset() const {
    return steps_offset() + stages * pair_bytes(step);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 control_offset() const {
    return terms_offset() + (owns_keys() ? stages * step * i32{sizeof(FoldedTerms)} : 0);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 shared_bytes() const {
    return control_offset() + kControlBytes;
  }
};

/// Axes: (dim, seq, head, batch).
struct PairMaps {
  PanelMaps scored, pulled;
};

struct HopperBackwardParams {
  PairMaps own, other;
  GradientProblem problem;
  AttentionTiling tiling;  ///< Of the blocks' own rows.
  SharedWork work;
  Divisor group;
  /// The launch for the queries writes both, for those that follow.
  RowGradient* terms = nullptr;
  FoldedTerms* folded = nullptr;
};

}  // namespace foveal::portable
