// One build of Hopper's prefill kernel, its shared memory, and what a launch hands it.
#pragma once

#include "portable/attention_tiles.h"
#include "portable/partition.h"
#include "portable/tensor_map.h"
#include "portable/tile_shape.h"

namespace foveal::portable {

struct HopperAttentionConfig {
  static constexpr i32 kWarpgroupRows = 64;
  static constexpr i32 kJobSlots = 4;
  static constexpr i32 kControlBytes = 1024;  ///< Barriers, jobs and flags.

  Scalar dtype = Scalar::none;
  Scalar out_dtype = Scalar::none;
  Scalar mask_dtype = Scalar::none;
  i32 head_dim = 0;  ///< Rounded up to 16.
  i32 v_dim = 0;     ///< Rounded up to 8.

  i32 warpgroups = 0;  ///< That compute: 1 to 3.
  i32 keys = 0;        ///< In a step: a multiple of 16.
  i32 cluster = 1;     ///< Blocks that share each load of K and V, and split the tile's rows.
  i32 q_stages = 0;
  i32 kv_stages = 0;
  i32 mask_stages = 0;  ///< 0 if there is no mask, or TMA cannot load it.
  i32 blocks_per_unit = 1;

  bool q_in_registers = false;
  bool overlapped = false;  ///< A warpgroup's softmax runs beside its own PV product.
  bool hopeful = false;
  bool turns = false;

  bool q_transposed = false;  ///< The sequence axis is the contiguous one.
  bool k_transposed = false;
  bool v_transposed = false;
  bool vector_stores = false;  ///< The result's rows are whole, aligned 16-byte chunks.

  bool softcap = false;
  bool alibi = false;
  bool natural_scores = false;  ///< Scores are scaled before the softmax, and not within it.
  bool sinks = false;

  bool indirect = false;  ///< Keys are found through a page table or a beam table.
  bool ragged = false;    ///< A step can reach stored keys that are not the sequence's.
  bool merges = false;    ///< A tile can come in several parts.
  bool spare = false;

  [[nodiscard]] FOVEAL_INLINE constexpr i32 threads() const { return 128 * (warpgroups + 1); }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 warps() const { return 4 * warpgroups; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 rows() const {
    return kWarpgroupRows * warpgroups * cluster;
  }

  [[nodiscard]] FOVEAL_INLINE constexpr TileShape q_shape() const {
    return {dtype, kWarpgroupRows, head_dim, q_transposed};
  }
  [[nodiscard]] FOVEAL_INLINE constexpr TileShape k_shape() const {
    return {dtype, keys, head_dim, k_transposed};
  }
  [[nodiscard]] FOVEAL_INLINE constexpr TileShape v_shape() const {
    return {dtype, v_dim, keys, !v_transposed};
  }
  [[nodiscard]] FOVEAL_INLINE constexpr TileShape mask_shape() const {
    return {mask_stages > 0 ? mask_dtype : dtype, kWarpgroupRows, keys, false};
  }

  // Shared memory holds Q, K, V, the mask and the control block, in that order.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 k_offset() const {
    return q_stages * warpgroups * q_shape().bytes();
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 v_offset() const {
    return k_offset() + kv_stages * k_shape().bytes();
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 mask_offset() const {
    return v_offset() + kv_stages * v_shape().bytes();
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 control_offset() const {
    return mask_offset() + mask_stages * warpgroups * mask_shape().bytes();
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 shared_bytes() const {
    return control_offset() + kControlBytes;
  }

  /// One warp's partial result: for each lane, its share of the values, two bases and two sums.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 warp_part_bytes() const {
    return 32 * (v_dim / 2 + 4) * 4;
  }
};

struct HopperAttentionParams {
  /// Axes: (dim, seq, head, batch) for k and v, and (dim, head, seq, batch) for q and the mask,
  /// whose dim is the key. A transposed array has (seq, dim, head, batch).
  TensorMap q, k, v, mask;
  AttentionProblem problem;
  AttentionTiling tiling;
  Partition partition;
  Divisor group;
  Divisor pack;
  Divisor page_size;
  i32 warpgroup_queries = 0;
  i32 box_keys = 0;  ///< If indirect: how many keys always lie together.
  i32 dealt_on_demand = 0;
  float softcap_scale = 0;  ///< From a product to tanh's argument.
  float natural_scale = 0;  ///< From a product, or from tanh's result, to a score.
  float unit = 0;           ///< From what the softmax is given to powers of two.
  u64 counter_tag = 0;
  u64* counters = nullptr;  ///< The dealer's, then one for each warp of each split tile.
  void* parts = nullptr;
};

}  // namespace foveal::portable
