// One build of Hopper's kernel for quantised and grouped products, and its shared memory.
#pragma once

#include "ops/matmul/groups.h"
#include "tile/sm80/config.h"
#include "tile/sm90/first_lines.h"
#include "tile/sm90/tensor_map.h"
#include "tile/sm90/tile_shape.h"

namespace foveal::portable {

struct HopperWeightsConfig {
  static constexpr i32 kWarpgroups = 2;
  /// Of b. They are wgmma's rows, and a's rows are its columns.
  static constexpr i32 kWarpgroupColumns = 64;
  static constexpr i32 kColumns = kWarpgroups * kWarpgroupColumns;
  static constexpr i32 kScaleWarps = 3;
  /// Scales come for so many steps at a time, through a ring of two.
  static constexpr i32 kScaledSteps = 8;
  static constexpr i32 kJobSlots = 2;
  static constexpr i32 kResultPitch = kWarpgroupColumns + 4;  ///< In floats.
  static constexpr i32 kControlBytes = 512;

  Scalar a = Scalar::none;
  Scalar b = Scalar::none;  ///< i32 for packed weights.
  Scalar out = Scalar::none;
  Scalar c = Scalar::none;
  Scalar bias = Scalar::none;
  Activation activation = Activation::none;
  /// A scale that changes along the depth has its dtype here, and any other is late.
  Scalar a_scale = Scalar::none;
  Scalar b_scale = Scalar::none;
  Scalar late_a_scale = Scalar::none;
  Scalar late_b_scale = Scalar::none;
  i32 rows = 0;
  i32 width = 0;     ///< The rows of one product.
  i32 box_rows = 0;  ///< Those of one load.
  i32 cluster = 1;   ///< Blocks that have columns of their own, and share their loads of a.
  i32 layers = 1;    ///< Or blocks that have the parts of one tile, and meet in shared memory.
  i32 stages = 0;
  /// Steps that are loaded together. One has only 128 bytes of each column, too few for memory.
  i32 burst = 1;
  i32 blocks_per_unit = 1;
  bool grouped = false;
  bool has_zeros = false;
  bool b_by_rows = false;      ///< Whether b's contiguous axis is n, and not k.
  bool column_scales = false;  ///< Whether `b_scale` varies within a block's columns.

  [[nodiscard]] FOVEAL_INLINE constexpr bool packed() const { return b == Scalar::i32; }
  /// Whether the weights reach the tensor cores through registers, where they become a's type.
  [[nodiscard]] FOVEAL_INLINE constexpr bool widens() const { return a != b; }
  /// Whether a warpgroup's columns are 32 from each half of b.
  [[nodiscard]] FOVEAL_INLINE constexpr bool gated() const {
    return activation == Activation::swiglu;
  }
  /// Whether a step has a scale for each row. One that all the columns share is folded into it.
  [[nodiscard]] FOVEAL_INLINE constexpr bool row_scales() const {
    return a_scale != Scalar::none || (b_scale != Scalar::none && !column_scales);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr bool scales_steps() const {
    return row_scales() || column_scales;
  }
  /// Whether each step's products are formed apart, and then added to the sums. The tensor cores
  /// truncate e4m3 products to about 14 bits of their running sum, which would bias a long one.
  [[nodiscard]] FOVEAL_INLINE constexpr bool adds_by_steps() const {
    return scales_steps() || a == Scalar::e4m3;
  }
  /// Whether a's rows are wgmma's rows after all. A lane then needs two of their scales for a
  /// product and not 32, for which shared memory has no bandwidth to spare.
  [[nodiscard]] FOVEAL_INLINE constexpr bool upright() const {
    return a_scale != Scalar::none && !column_scales && !widens() && rows >= kColumns;
  }
  /// Whether the warpgroups issue their steps in turn, so that one widens while the other's runs.
  [[nodiscard]] FOVEAL_INLINE constexpr bool turns() const { return widens() && rows >= 128; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 depth() const { return bytes_of(b) == 2 ? 64 : 128; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 result_columns() const {
    return gated() ? kColumns / 2 : kColumns;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr bool trades_registers() const { return rows > 64; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 threads() const {
    return 128 * kWarpgroups + (scales_steps() || trades_registers() ? 128 : 32);
  }
  /// The result leaves so many rows at a time.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 staged_rows() const {
    return upright() ? 0 : lesser(rows, 32);
  }

  [[nodiscard]] FOVEAL_INLINE constexpr TileShape a_shape() const {
    return {a, rows, depth(), false};
  }
  /// Unless it is packed.
  [[nodiscard]] FOVEAL_INLINE constexpr TileShape b_shape() const {
    return {b, kColumns, depth(), b_by_rows};
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 b_bytes() const {
    return packed() ? kColumns * depth() / 2 : b_shape().bytes();
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 stage_bytes() const {
    return a_shape().bytes() + b_bytes();
  }
  /// Of a step: for the rows, for the columns, and the columns' zeros. Four more spread the
  /// steps over the banks.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 row_scale_words() const {
    return row_scales() ? round_up(rows, 16) : 0;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 scale_words() const {
    return row_scale_words() + (column_scales ? kColumns : 0) + (has_zeros ? kColumns : 0) + 4;
  }

  // Shared memory holds the stages, and then these in order.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 scales_offset() const { return stages * stage_bytes(); }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 staging_offset() const {
    return scales_offset() + (scales_steps() ? 4 * 2 * kScaledSteps * scale_words() : 0);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 control_offset() const {
    return staging_offset() + 4 * kWarpgroups * staged_rows() * kResultPitch;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 shared_bytes() const {
    return control_offset() + kControlBytes;
  }
};

struct HopperWeightsParams {
  PanelMaps a;  ///< Axes: (k, m, matrix).
  PanelMaps b;  ///< (k, n, matrix), or (n, k, matrix); if packed, (word, block, strip, matrix).
  FirstLines first_lines[3];  ///< Of a_scale, b_scale and b.
  MatmulProblem problem;
  MatmulTiling tiling;  ///< Its tiles, and the partition's workers, are clusters.
  SharedWork work;
  i32 box_rows = 0;    ///< The config's, or all of a's if those are fewer.
  i32 looks = 0;       ///< How often a tile's first part looks for the others.
  i32 reads_once = 0;  ///< 1 if no other tile needs the same weights.
};

}  // namespace foveal::portable
