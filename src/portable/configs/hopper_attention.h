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
  static constexpr i32 kControlBytes = 2048;  ///< Barriers, jobs and notes.

  Scalar dtype = Scalar::none;  ///< f16, bf16 or e4m3.
  Scalar out_dtype = Scalar::none;
  Scalar mask_dtype = Scalar::none;
  i32 head_dim = 0;  ///< Rounded up to 32 bytes.
  i32 v_dim = 0;     ///< Rounded up to 8, or to 16 for e4m3.

  i32 row_groups = 1;  ///< Warpgroups with rows of their own: 1 to 3.
  i32 key_groups = 1;  ///< 2 if a pair of warpgroups has one set of rows, and halves each step.
  i32 keys = 0;        ///< In a step. A warpgroup's share is a multiple of 32 bytes.
  i32 q_stages = 0;
  i32 kv_stages = 0;
  i32 mask_stages = 0;  ///< 0 if there is no mask, or TMA cannot load it.

  bool q_transposed = false;  ///< The sequence axis is the contiguous one.
  bool k_transposed = false;
  bool v_transposed = false;
  bool q_in_registers = false;

  bool vector_stores = false;  ///< The result's rows are whole, aligned 16-byte chunks.
  bool staged_stores = false;  ///< They also leave by TMA, from where the job's queries were.
  bool softcap = false;
  bool alibi = false;

  bool natural_scores = false;  ///< Scores are scaled before the softmax, and not within it.
  bool sinks = false;
  bool paged = false;
  bool ragged = false;  ///< A step can reach stored keys that are not the sequence's.

  bool sparse = false;       ///< The mask is prepared, and steps that it hides are left out.
  bool merges = false;       ///< A tile can come in several parts.
  bool turns = false;        ///< Warpgroups issue their products in strict rotation.
  bool looks_ahead = false;  ///< A step tests the next one's barriers while its products run.

  [[nodiscard]] FOVEAL_INLINE constexpr bool narrow() const { return dtype == Scalar::e4m3; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 warpgroups() const { return row_groups * key_groups; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 threads() const { return 128 * (warpgroups() + 1); }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 row_warps() const { return 4 * row_groups; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 own_keys() const { return keys / key_groups; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 rows() const { return kWarpgroupRows * row_groups; }

  /// The warpgroups of an SM share 512 registers a lane, and none can name more than 255.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 producer_registers() const {
    return warpgroups() == 3 ? 32 : 40;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 consumer_registers() const {
    return lesser((512 - producer_registers()) / warpgroups(), 255) / 8 * 8;
  }

  [[nodiscard]] FOVEAL_INLINE constexpr TileShape q_shape() const {
    return {dtype, kWarpgroupRows, head_dim, q_transposed};
  }
  [[nodiscard]] FOVEAL_INLINE constexpr TileShape k_shape() const {
    return {dtype, keys, head_dim, k_transposed};
  }
  [[nodiscard]] FOVEAL_INLINE constexpr TileShape loaded_v_shape() const {
    return {dtype, v_dim, keys, !v_transposed};
  }
  /// wgmma cannot transpose 8-bit operands, so those are loaded elsewhere and transposed into this.
  [[nodiscard]] FOVEAL_INLINE constexpr TileShape v_shape() const {
    return {dtype, v_dim, keys, !v_transposed && !narrow()};
  }
  [[nodiscard]] FOVEAL_INLINE constexpr TileShape mask_shape() const {
    return {mask_stages > 0 ? mask_dtype : dtype, kWarpgroupRows, keys, false};
  }
  [[nodiscard]] FOVEAL_INLINE constexpr TileShape out_shape() const {
    return {out_dtype, kWarpgroupRows, v_dim, false};
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 q_slot_bytes() const {
    return greater(q_shape().bytes(), staged_stores ? out_shape().bytes() : 0);
  }
  /// One warp's partial result: for each lane, two bases, two sums and its share of the values.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 warp_part_bytes() const {
    return 32 * (4 + v_dim / 2) * 4;
  }

  // Shared memory holds Q, and then these in order.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 k_offset() const {
    return q_stages * row_groups * q_slot_bytes();
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 v_offset() const {
    return k_offset() + kv_stages * k_shape().bytes();
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 loaded_v_offset() const {
    return v_offset() + (narrow() ? kv_stages * v_shape().bytes() : 0);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 mask_offset() const {
    return loaded_v_offset() + kv_stages * loaded_v_shape().bytes();
  }
  /// Where one warpgroup of a pair hands its part to the other.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 handover_offset() const {
    return mask_offset() + mask_stages * row_groups * mask_shape().bytes();
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 control_offset() const {
    return handover_offset() + (key_groups - 1) * row_warps() * warp_part_bytes();
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 shared_bytes() const {
    return control_offset() + kControlBytes;
  }
};

struct HopperAttentionParams {
  /// Axes: (dim, seq, head, batch) for k and v, and (dim, head, seq, batch) for q, the result and
  /// the mask, whose dim is the key. A transposed array has (seq, dim, head, batch).
  TensorMap q, k, v, mask, out;
  AttentionProblem problem;
  AttentionTiling tiling;
  Partition partition;
  Divisor group;
  Divisor pack;
  Divisor page_size;
  i32 warpgroup_queries = 0;
  i32 box_keys = 0;         ///< If paged: how many keys always lie together.
  i32 snake_rounds = 0;     ///< Units after so many rounds are dealt on demand.
  i32 carry_steps = 0;      ///< For e4m3: how many steps are summed on the tensor cores alone.
  float softcap_scale = 0;  ///< From a product to tanh's argument.
  float natural_scale = 0;  ///< From a product, or from tanh's result, to a score.
  float unit = 0;           ///< From what the softmax is given to powers of two.
  u64 counter_tag = 0;
  u64* counters = nullptr;  ///< The dealer's, then one for each warp of each split tile.
  void* parts = nullptr;
  void* carries = nullptr;  ///< For e4m3: one part for each computing warp.
};

}  // namespace foveal::portable
