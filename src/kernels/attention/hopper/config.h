// One build of Hopper's prefill kernel, its shared memory, and what a launch hands it.
#pragma once

#include "ops/attention/score.h"
#include "schedule/attention_work.h"
#include "tile/sm90/first_lines.h"
#include "tile/sm90/tensor_map.h"
#include "tile/sm90/tile_shape.h"

namespace foveal::portable {

struct HopperAttentionConfig {
  static constexpr i32 kWarpgroupRows = 64;
  static constexpr i32 kMostRowGroups = 4;
  static constexpr i32 kJobSlots = 4;
  static constexpr i32 kControlBytes = 3072;  ///< Barriers, jobs and notes.

  Scalar dtype = Scalar::none;     ///< f16, bf16 or e4m3.
  Scalar kv_dtype = Scalar::none;  ///< The same, or 8 bits under 16.
  /// If K and V come from a copy that an earlier launch made: the cache's own type. `kv_dtype` is
  /// then the copy's, and a table only says which keys are left out.
  Scalar copied_dtype = Scalar::none;
  Scalar out_dtype = Scalar::none;
  Scalar mask_dtype = Scalar::none;
  i32 head_dim = 0;  ///< Rounded up to 32 bytes.
  i32 k_dim = 0;     ///< What is loaded of a key: the same, rounded up to only 16 bytes.
  i32 v_dim = 0;     ///< Rounded up to 8, or to 16 for e4m3.

  i32 row_groups = 1;  ///< Warpgroups with rows of their own: 1 to 4.
  i32 key_groups = 1;  ///< 2 if a pair of warpgroups has one set of rows, and halves each step.
  i32 blocks = 1;      ///< On an SM. Several, of one warpgroup each, get through short jobs faster.
  i32 keys = 0;        ///< In a step. A warpgroup's share is a multiple of 32 bytes.
  i32 box_keys = 0;    ///< If TMA loads pages: how many keys of a step always lie together.
  i32 q_stages = 0;
  i32 kv_stages = 0;
  i32 mask_stages = 0;  ///< 0 if there is no mask, or TMA cannot load it.

  i32 drafts = 0;  ///< 1 if there is a draft mask.
  /// 1 if it takes its share of a mixed batch, beside the decode kernel that was launched before
  /// it.
  i32 mixed = 0;
  /// 1 if score_mod has a diagonal_term(), which a warp computes once for each diagonal.
  i32 diagonal_term = 0;
  ScoreFeatures scores;

  bool q_transposed = false;  ///< The sequence axis is the contiguous one.
  bool k_transposed = false;
  bool v_transposed = false;
  bool q_in_registers = false;

  bool vector_stores = false;  ///< The result's rows are whole, aligned 16-byte chunks.
  bool staged_stores = false;  ///< They also leave by TMA, through shared memory.
  bool paged = false;          ///< Keys are found through a table, of pages or of `beams`.
  bool ragged = false;         ///< A step can reach stored keys that are not the sequence's.

  bool skips_steps = false;  ///< The mask is prepared, and steps that it hides are left out.
  bool merges = false;       ///< A tile can come in several parts.
  bool turns = false;        ///< Warpgroups issue their products in strict rotation.
  bool looks_ahead = false;  ///< A step tests the next one's barriers while its products run.

  bool gathered = false;      ///< K and V are copied key by key, and not by TMA.
  bool token_scales = false;  ///< Each gathered key is scaled as it is widened.
  bool beams = false;
  bool uniform = false;  ///< No array of lengths or offsets is read.

  [[nodiscard]] FOVEAL_INLINE constexpr KeyStorage storage() const {
    return !paged ? KeyStorage::in_place : beams ? KeyStorage::beams : KeyStorage::pages;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr bool copied() const { return copied_dtype != Scalar::none; }
  [[nodiscard]] FOVEAL_INLINE constexpr bool loads_pages() const {
    return paged && !gathered && !copied();
  }
  /// Whether the mask's blocks are those of function_blocks.h.
  [[nodiscard]] FOVEAL_INLINE constexpr bool scans_function() const {
    return skips_steps && mask_dtype == Scalar::none;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr bool skips_patches() const {
    return scans_function() && !is_e4m3();
  }
  /// Whether each step's keys and values are widened in units of their own: see widening_unit().
  [[nodiscard]] FOVEAL_INLINE constexpr bool step_units() const {
    return token_scales && dtype == Scalar::f16;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr bool widens() const { return kv_dtype != dtype; }
  /// Of the softmax's weights and the values that they meet. 8 bits widen to f16 in a quarter of
  /// the instructions that bf16 takes.
  [[nodiscard]] FOVEAL_INLINE constexpr Scalar weight_dtype() const {
    return widens() && !token_scales ? Scalar::f16 : dtype;
  }
  /// Whether K and V are gathered by a warp each.
  [[nodiscard]] FOVEAL_INLINE constexpr bool gathers_apart() const { return gathered && !widens(); }
  /// Whether a job has scales of its own.
  [[nodiscard]] FOVEAL_INLINE constexpr bool scaled() const {
    return bytes_of(copied() ? copied_dtype : kv_dtype) == 1;
  }
  /// Whether V is loaded in one place and rewritten to another.
  [[nodiscard]] FOVEAL_INLINE constexpr bool rewrites_v() const { return is_e4m3() || widens(); }
  [[nodiscard]] FOVEAL_INLINE constexpr bool is_e4m3() const { return dtype == Scalar::e4m3; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 warpgroups() const { return row_groups * key_groups; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 threads() const { return 128 * (warpgroups() + 1); }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 row_warps() const { return 4 * row_groups; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 own_keys() const { return keys / key_groups; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 rows() const { return kWarpgroupRows * row_groups; }

  [[nodiscard]] FOVEAL_INLINE constexpr i32 warpgroups_on_sm() const {
    return warpgroups() * blocks;
  }

  /// The warpgroups of an SM share 512 registers a lane, and none can name more than 255.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 launch_registers() const {
    return 512 / (blocks * (warpgroups() + 1)) / 8 * 8;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 producer_registers() const {
    // Such a step is narrow, which leaves registers for keeping more loads in flight.
    if (row_groups == 3 && (gathered || widens())) return 56;
    return warpgroups_on_sm() >= 3 ? 32 : 40;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 consumer_registers() const {
    const i32 pool = launch_registers() * (warpgroups() + 1);
    return lesser((pool - producer_registers()) / warpgroups(), 255) / 8 * 8;
  }

  [[nodiscard]] FOVEAL_INLINE constexpr TileShape q_shape() const {
    return {dtype, kWarpgroupRows, head_dim, q_transposed};
  }
  [[nodiscard]] FOVEAL_INLINE constexpr TileShape k_shape() const {
    return {dtype, keys, head_dim, k_transposed};
  }
  /// Only for loading: it can be 16 bytes short of a whole instruction.
  [[nodiscard]] FOVEAL_INLINE constexpr TileShape loaded_k_shape() const {
    return {kv_dtype, keys, k_dim, k_transposed};
  }
  [[nodiscard]] FOVEAL_INLINE constexpr TileShape loaded_v_shape() const {
    return {kv_dtype, v_dim, keys, !v_transposed};
  }
  /// wgmma cannot transpose 8-bit operands, so those are loaded elsewhere and transposed into this.
  [[nodiscard]] FOVEAL_INLINE constexpr TileShape v_shape() const {
    return {weight_dtype(), v_dim, keys, !v_transposed && !is_e4m3()};
  }
  [[nodiscard]] FOVEAL_INLINE constexpr TileShape mask_shape() const {
    return {mask_stages > 0 ? mask_dtype : dtype, kWarpgroupRows, keys, false};
  }
  /// Of any 16-bit type.
  [[nodiscard]] FOVEAL_INLINE constexpr TileShape out_shape() const {
    return {Scalar::bf16, kWarpgroupRows, v_dim, false};
  }
  /// Whether a result waits where its queries were. For e4m3 it has the carried sum's place.
  [[nodiscard]] FOVEAL_INLINE constexpr bool stages_over_queries() const {
    return staged_stores && !is_e4m3();
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 q_slot_bytes() const {
    return greater(q_shape().bytes(), stages_over_queries() ? out_shape().bytes() : 0);
  }
  /// One warp's partial result: for each lane, two bases, two sums and its share of the values.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 warp_part_bytes() const {
    return 32 * (4 + v_dim / 2) * 4;
  }

  // Shared memory holds Q, and then these in order.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 staging_offset() const {
    return q_stages * row_groups * q_slot_bytes();
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 k_offset() const {
    return staging_offset() + (is_e4m3() ? row_groups * out_shape().bytes() : 0);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 loaded_k_offset() const {
    return k_offset() + (widens() ? kv_stages * k_shape().bytes() : 0);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 v_offset() const {
    return loaded_k_offset() + kv_stages * loaded_k_shape().bytes();
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 loaded_v_offset() const {
    return v_offset() + (rewrites_v() ? kv_stages * v_shape().bytes() : 0);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 mask_offset() const {
    return loaded_v_offset() + kv_stages * loaded_v_shape().bytes();
  }
  /// Where one warpgroup of a pair hands its part to the other.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 handover_offset() const {
    return mask_offset() + mask_stages * row_groups * mask_shape().bytes();
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 scales_offset() const {
    return handover_offset() + (key_groups - 1) * row_warps() * warp_part_bytes();
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 control_offset() const {
    return scales_offset() + (token_scales ? kv_stages * 2 * keys * 4 : 0);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 shared_bytes() const {
    return control_offset() + kControlBytes;
  }
};

/// A gather counts its way to a row in 32 bits, in runs of 2 to this power of elements.
FOVEAL_INLINE constexpr i32 gather_shift(const Array& cache) {
  i32 shift = 0;
  while (shift < 16 && ((cache.batch | cache.head | cache.seq) >> shift & 1) == 0) ++shift;
  return shift;
}

struct HopperAttentionParams {
  /// Axes: (dim, seq, head, batch) for k and v, and (dim, head, seq, batch) for q, the result and
  /// the mask, whose dim is the key. A transposed array has (seq, dim, head, batch).
  PanelMaps q, k, v, mask;
  TensorMap out;
  FirstLines first_lines[3];  ///< Of q, k and v.
  AttentionProblem problem;
  AttentionTiling tiling;
  Partition partition;
  Divisor group;
  Divisor pack;
  Divisor page_size;
  i32 warpgroup_queries = 0;
  i32 k_shift = 0;  ///< If gathered: their gather_shift().
  i32 v_shift = 0;
  i32 snake_rounds = 0;  ///< Pieces after so many rounds are dealt on demand.
  float unit = 0;        ///< From a score, as the rule leaves it, to powers of two.
  const AttentionWork* divided = nullptr;  ///< If mixed: in place of `tiling` and `partition`.
  u64 counter_tag = 0;
  u64* counters = nullptr;  ///< The dealer's, then one for each warp of each split tile.
  void* parts = nullptr;
};

}  // namespace foveal::portable
