// The builds and parameters of the DPAS kernels, for Ponte Vecchio, Battlemage and later GPUs.
#pragma once

#include "tile/sycl/config.h"
#include "tile/xe/layout.h"

namespace foveal::portable {

/// A block load reads from a matrix that starts at a multiple of this, and is at least as wide.
inline constexpr i32 kXeSurfaceBytes = 64;
/// The most rows, and the most bytes from one row to the next.
inline constexpr i32 kXeMaxSurface = 1 << 24;
/// The most local memory that a sub-group takes: a 32nd of a core's.
inline constexpr i32 kXeLocalBytes = 4096;

/// How keys and values reach the registers.
enum class XeLoads : i32 {
  blocks,  ///< By 2D block loads, 16 keys at a time.
  rows     ///< Each key from an address of its own.
};

struct XeAttentionBuild {
  Scalar stored = Scalar::none;  ///< The dtype of k and v.
  i32 channels = 0;              ///< The most of head_dim and v_dim.
  XeLoads loads = XeLoads::blocks;
  bool only_scales = false;  ///< Whether a score is its product times one moderate number.

  [[nodiscard]] constexpr bool quantised() const { return bytes_of(stored) == 1; }
  /// Both 8-bit types widen exactly to float16.
  [[nodiscard]] constexpr Scalar operand() const { return quantised() ? Scalar::f16 : stored; }
  /// Of a sub-group. Their sums take half of its registers, or a quarter where the rest need more.
  [[nodiscard]] constexpr i32 rows() const { return channels <= (only_scales ? 128 : 64) ? 16 : 8; }
  /// Of a step.
  [[nodiscard]] constexpr i32 keys() const {
    if (loads == XeLoads::rows) return channels == 256 ? 16 : 32;
    return channels == (only_scales ? 64 : 128) ? 64 : 32;
  }
  /// Of a sub-group's part of a split tile: its sums, and then each lane's base and sum.
  [[nodiscard]] constexpr i32 part_floats() const {
    return rows() * channels + 2 * XeBlock::kLanes;
  }

  friend bool operator==(const XeAttentionBuild&, const XeAttentionBuild&) = default;
};

inline constexpr i32 kXeHeadSizes[] = {64, 128, 256};

struct XeAttentionParams;

/// A piece that the partitioner leaves out has a tile with no queries.
struct XeAttentionItem {
  WorkItem item;
  AttentionTile tile;
  /// Were it the kernel's own, the compiler would keep each member's address in a register.
  const XeAttentionParams* params = nullptr;
};

struct XeAttentionParams {
  AttentionProblem problem;
  AttentionTiling tiling;
  SyclWork work;
  XeAttentionBuild build;
  i32 sub_groups = 1;  ///< Of a work-group. Each takes the next build.rows() of its tile.
  Divisor pack, group, page_size;
  // The first of the two launches writes these in the workspace, and clears the counters.
  XeAttentionParams* copy = nullptr;
  XeAttentionItem* items = nullptr;  ///< The partition's pieces, and then the shared items.
  Range* shares = nullptr;           ///< Each worker's shared items.
};

struct XeMatmulBuild {
  static constexpr i32 kRows = 32;  ///< Of a sub-group.
  static constexpr i32 kColumns = 64;
  static constexpr i32 kDepth = 32;  ///< Of a step.

  Scalar dtype = Scalar::none;
  bool a_by_columns = false;  ///< Whether each column's elements are neighbours in memory.
  bool b_by_columns = false;

  friend bool operator==(const XeMatmulBuild&, const XeMatmulBuild&) = default;
};

/// A matrix as a block load takes it: `height` lines of `width` bytes, `pitch` bytes apart.
struct XeExtent {
  i32 width = 0;
  i32 height = 0;
  i32 pitch = 0;
};

/// Unless the problem is deterministic, `work.parts` is one tile of zeros for each counter.
struct XeMatmulParams {
  MatmulProblem problem;
  MatmulTiling tiling;
  SyclWork work;
  XeMatmulBuild build;
  XeExtent a, b;
  /// A work-group has 2^down_bits x 2^across_bits sub-groups.
  i32 down_bits = 0;
  i32 across_bits = 0;

  [[nodiscard]] constexpr i32 sub_groups() const { return 1 << (down_bits + across_bits); }
};

}  // namespace foveal::portable
