// One build of the Hopper matmul kernel, its shared memory, and its arguments.
//
// Rows are wgmma's M side and columns its N side. In a `transposed` build they, and a and b, are
// those of portable::transposed(problem).
#pragma once

#include "ops/matmul/tiles.h"
#include "schedule/partition.h"
#include "tile/sm90/first_lines.h"
#include "tile/sm90/tensor_map.h"
#include "tile/sm90/tile_shape.h"

namespace foveal::portable {

/// How the parts of a split tile are summed.
enum class MatmulMerge : i32 {
  none,
  in_order,      ///< By the last part to finish, in the order of the parts.
  in_any_order,  ///< By the last part to finish, starting from its own registers.
  second_launch  ///< By the whole device, in order. For Split-K only.
};

/// How the result leaves the registers, or c reaches them.
enum class MatmulAccess : i32 {
  elements,   ///< Any strides.
  pairs,      ///< Two neighbouring columns at a time.
  row_boxes,  ///< By TMA, for an array whose rows are contiguous.
  column_boxes
};

FOVEAL_INLINE constexpr bool is_boxes(MatmulAccess access) {
  return access == MatmulAccess::row_boxes || access == MatmulAccess::column_boxes;
}

struct HopperMatmulConfig {
  static constexpr i32 kBlockRows = 64;  ///< Of one wgmma.
  static constexpr i32 kBoxBytes = kBlockRows * TileShape::kRowBytes;
  static constexpr i32 kBoxRegisters = kBoxBytes / 128 / 4;

  Scalar dtype = Scalar::none;
  Scalar out = Scalar::none;
  Scalar c = Scalar::none;
  Scalar bias = Scalar::none;
  Activation activation = Activation::none;
  i32 rows = 0;     ///< Of one block's tile: 64, 128, 192 or 256.
  i32 columns = 0;  ///< A multiple of 8, up to 256.
  i32 depth = 0;    ///< Of one step: a multiple of 64.
  i32 stages = 0;
  /// A cluster's tiles lie above and beside each other, and share operands. Each tile has a block
  /// in each of `cluster_depth` layers, and those take its steps in turn.
  i32 cluster_rows = 1;
  i32 cluster_columns = 1;
  i32 cluster_depth = 1;
  MatmulMerge merge = MatmulMerge::none;
  MatmulAccess store = MatmulAccess::elements;
  MatmulAccess c_access = MatmulAccess::elements;
  i32 box_buffers = 0;  ///< For each warpgroup, if the result leaves in boxes.
  /// 1 if it is launched only once the kernel ahead has ended. Its blocks then find the device
  /// idle, and run where their tiles' order expects them to, but have no time to prefetch.
  i32 starts_late = 0;
  bool transposed = false;
  bool a_by_columns = false;  ///< Whether a's contiguous axis is m, and not k.
  bool b_by_rows = false;     ///< Whether b's contiguous axis is n, and not k.
  /// False if every worker has just one item, as layers must. Such a build needs no box buffers.
  bool persistent = true;

  [[nodiscard]] FOVEAL_INLINE constexpr i32 cluster_tiles() const {
    return cluster_rows * cluster_columns;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 cluster() const {
    return cluster_tiles() * cluster_depth;
  }
  /// Those that multiply. Each takes some of the rows, and all the columns.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 warpgroups() const {
    return rows == 256 ? 2 : rows / kBlockRows;
  }
  /// How many arrivals from each warpgroup of the cluster empty a stage. One from another block
  /// takes about 6 clocks, which a large cluster cannot afford for every warp.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 warpgroup_arrivals() const {
    return cluster_tiles() > 4 ? 1 : 4;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 warpgroup_rows() const { return rows / warpgroups(); }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 row_blocks() const {
    return warpgroup_rows() / kBlockRows;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 accumulators() const {
    return row_blocks() * columns / 2;
  }

  // Under swiglu, the weights' two halves take turns in a tile, so that a lane has both of a pair.
  // Tiles are then placed, and the problem is sized, by the result.
  [[nodiscard]] FOVEAL_INLINE constexpr bool gated() const {
    return activation == Activation::swiglu;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr bool gates_rows() const { return gated() && transposed; }
  [[nodiscard]] FOVEAL_INLINE constexpr bool gates_columns() const {
    return gated() && !transposed;
  }
  /// How many rows or columns of one half lie together. 0 without swiglu.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 gate_run() const {
    if (!gated()) return 0;
    return transposed && row_blocks() == 2 ? kBlockRows : 8;
  }
  /// Whether a lane's result is one of its two rows.
  [[nodiscard]] FOVEAL_INLINE constexpr bool keeps_upper_row() const {
    return gates_rows() && row_blocks() == 1;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 result_rows() const {
    return gates_rows() ? rows / 2 : rows;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 result_columns() const {
    return gates_columns() ? columns / 2 : columns;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 result_blocks() const {
    return gates_rows() ? 1 : row_blocks();
  }

  /// Large tiles need the registers of a whole producer warpgroup; others have two warps of it.
  [[nodiscard]] FOVEAL_INLINE constexpr bool trades_registers() const {
    return warpgroups() > 1 && accumulators() > 64;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 consumer_registers() const {
    return warpgroups() == 3 ? 160 : 232;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 producer_registers() const {
    return warpgroups() == 3 ? 32 : 40;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 threads() const {
    return warpgroups() * 128 + (trades_registers() ? 128 : 64);
  }

  [[nodiscard]] FOVEAL_INLINE constexpr bool stores_boxes() const { return is_boxes(store); }
  FOVEAL_INLINE static constexpr i32 box_columns(Scalar type) {
    return TileShape::kRowBytes / bytes_of(type);
  }
  /// Of one warpgroup. The last box of each row block may be narrow.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 boxes(Scalar type) const {
    return result_blocks() * ceil_div(result_columns(), box_columns(type));
  }

  /// Those of a tile's boxes that wait in registers until the next tile is under way.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 held_boxes() const {
    constexpr i32 kOtherRegisters = 64;  // By ptxas's reports of builds that do not spill.
    return clamped((consumer_registers() - accumulators() - kOtherRegisters) / kBoxRegisters, 0,
                   clamped(boxes(out) - box_buffers, 0, box_buffers));
  }
  /// Whether a warpgroup's last boxes fit in its own rows of a's stages, which no other reads.
  [[nodiscard]] FOVEAL_INLINE constexpr bool ends_in_own_rows() const {
    return ceil_div(result_columns(), box_columns(out)) <= stages && !is_boxes(c_access) &&
           cluster_depth == 1;
  }

  [[nodiscard]] FOVEAL_INLINE constexpr TileShape a_shape() const {
    return {dtype, rows, depth, a_by_columns};
  }
  [[nodiscard]] FOVEAL_INLINE constexpr TileShape b_shape() const {
    return {dtype, columns, depth, b_by_rows};
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 stage_bytes() const {
    return a_shape().bytes() + b_shape().bytes();
  }

  // Shared memory: a's stages, b's stages, the box buffers, the bias, two barriers for each
  // stage, one for what the other layers deliver to each warpgroup, and a flag.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 b_offset() const { return stages * a_shape().bytes(); }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 boxes_offset() const { return stages * stage_bytes(); }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 bias_offset() const {
    return boxes_offset() + warpgroups() * box_buffers * kBoxBytes;
  }
  /// Of each warpgroup's float32 copy.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 bias_length() const {
    if (bias == Scalar::none || merge == MatmulMerge::second_launch) return 0;
    return transposed ? warpgroup_rows() : columns;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 barriers_offset() const {
    return bias_offset() + warpgroups() * bias_length() * 4;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 deliveries_offset() const {
    return barriers_offset() + stages * 16;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 started_offset() const {
    return deliveries_offset() + warpgroups() * 8;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 shared_bytes() const { return started_offset() + 4; }

  // Once the stages are idle they hold all of a tile's boxes, and then what other layers send.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 inboxes_offset() const {
    return stores_boxes() ? warpgroups() * boxes(out) * kBoxBytes : 0;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 inbox_bytes() const { return accumulators() * 128 * 4; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 inboxes() const {
    return ceil_div(warpgroups(), cluster_depth) * (cluster_depth - 1);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr bool idle_stages_suffice() const {
    return inboxes_offset() + inboxes() * inbox_bytes() <= boxes_offset();
  }

  /// A slot holds one part of a cluster's tile, as groups of four registers ("quads").
  [[nodiscard]] FOVEAL_INLINE constexpr i32 slot_quads() const {
    return cluster_tiles() * rows * columns / 4;
  }
  /// Each warpgroup of a cluster merges its own rows, and so has its own counter for a tile.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 tile_counters() const {
    return cluster_tiles() * warpgroups();
  }
};

/// The problem, transposed already if the build is, with the sizes of its result.
FOVEAL_INLINE constexpr MatmulProblem sized_by_result(MatmulProblem p,
                                                      const HopperMatmulConfig& config) {
  if (config.gated()) (config.transposed ? p.m : p.n) /= 2;
  p.activation = Activation::none;
  return p;
}

/// How the kernel loads a or b.
struct MatmulOperand {
  TensorMap map;
  /// With k contiguous, for the tiles at the result's edge: TMA takes several times as long to
  /// fill a row with zeros as to load one, so their boxes are cut short.
  TensorMap edge_map;
  Divisor sharers;      ///< How many blocks of the first wave load the same boxes.
  i32 is_streamed = 0;  ///< Whether no later wave reads it again.
};

struct HopperMatmulParams {
  static constexpr i32 kMergeThreads = 128;
  static constexpr i32 kMostClusters = 72;  ///< The pairs of a whole GH100.

  MatmulOperand a;
  MatmulOperand b;
  TensorMap out;
  TensorMap narrow_out;  ///< For the columns past the last whole box.
  TensorMap c;
  FirstLines first_lines[2];  ///< Of a and b.
  MatmulProblem problem;
  MatmulTiling tiling;  ///< Its tiles, and the partition's workers, are clusters.
  Partition partition;
  /// Consecutive workers share operands, so they are to run in one group of units. Without
  /// clusters, consecutive blocks do.
  u8 worker_of_cluster[kMostClusters] = {};
  void* slots = nullptr;
  u64* counters = nullptr;
  u64 counter_tag = 0;
  /// In the second launch, log2 of how many lanes share the parts of one quad. -1 in the first.
  i32 merge_lanes_log2 = -1;
  i32 prefetched_steps = 0;  ///< How many are sent for while the kernel ahead still runs.
};

}  // namespace foveal::portable
