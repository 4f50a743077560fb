// A validated attention call, in the one form that every back end reads.
#pragma once

#include "base/arrays.h"
#include "ops/faults.h"
#include "ops/function/arguments.h"

namespace foveal::portable {

/// The longest sequence, and the most packed tokens. With it and kOpen, positions fit an i32.
inline constexpr i32 kMaxLength = 1 << 28;
/// The largest offset, either way.
inline constexpr i32 kMaxOffset = 1 << 29;
/// A window side that hides nothing.
inline constexpr i32 kOpen = 1 << 30;
inline constexpr i32 kScaledChannels = 128;

enum class OffsetRule : i32 { bottom_right, fixed, per_sequence };

/// It has no padding, so that with its addresses cleared its bytes are a plan's key.
#ifndef __CUDACC__
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"
#endif
struct AttentionProblem {
  /// A packed array has a batch stride of 0 and its tokens on `seq`. A paged pool has its pages on
  /// `batch` and its slots on `seq`.
  Array q, k, v, out;
  Array lse;                        ///< [batch, head, query], float32.
  Array mask;                       ///< [batch, head, query, key]: boolean, f16, bf16 or f32.
  Array mask_blocks;                ///< Only with a mask, as bytes: see mask_blocks.h.
  Array draft_mask;                 ///< [batch, -, query, draft key], boolean. Indexed as q is.
  Array alibi, sinks;               ///< [batch, head]: f16, bf16 or f32.
  Array q_scale, k_scale, v_scale;  ///< Indexed as their array is: f16, bf16 or f32.
  Indices cu_seqlens_q, cu_seqlens_k, kv_lens, kv_starts, q_offsets, page_table, beam_table;

  // These three are no part of a plan, and are set at each launch.
  FaultWords faults;
  i32 clears_out = 0;  ///< 1 if packed rows that no sequence owns are to be written.
  i32 clears_lse = 0;

  i32 batch = 0;
  i32 heads = 0;
  i32 kv_heads = 0;
  i32 head_dim = 0;
  i32 v_dim = 0;
  i32 q_len = 0;      ///< An upper bound, if packed.
  i32 kv_len = 0;     ///< An upper bound on one past a sequence's last key.
  i32 q_extent = 0;   ///< The size of q's sequence axis: all the tokens, if packed.
  i32 kv_extent = 0;  ///< The size of k's sequence axis: the page size, if paged.
  i32 kv_rows = 0;    ///< The size of k's batch axis: the pages, if paged; 1 if packed.

  float scale = 1;
  float softcap = 0;  ///< 0 for none.
  float inverse_softcap = 0;
  i32 shared_keys = 0;  ///< So many first keys lie in the same pages in all sequences: whole pages.
  i32 left = kOpen;
  i32 right = kOpen;  ///< Causal is a right side of 0.
  i32 chunked = 0;    ///< 1 if a query sees only the keys of its own `chunk`.
  Divisor chunk;
  OffsetRule offset_rule = OffsetRule::bottom_right;
  i32 offset = 0;           ///< Under OffsetRule::fixed.
  i32 batch_invariant = 0;  ///< 0 or 1.
  i32 v_within_k = 0;       ///< 1 if v is the first v_dim channels of k, as in latent attention.
  i64 top_k = 0;            ///< The length of each query's list in key_indices: at most kMaxLength.
  Array key_indices;        ///< [batch, -, query, place], i32 or i64. Indexed as q is.
  Functions functions;

  u32 drop_below = 0;     ///< Dropout's probability, times 2^32: see dropout.h.
  float kept_factor = 1;  ///< For the weights that dropout keeps.
  i64 seed = 0;           ///< No part of a plan: it is set at each launch.
  Indices seeds;          ///< If given, its one entry is the seed.

  Array q_rope, k_rope;  ///< If given, the last `rope_dim` of the head_dim channels.
  i32 rope_dim = 0;
  i32 scale_blocks = 0;  ///< 1 if k_scale or v_scale has a last axis, of blocks of kScaledChannels.

  [[nodiscard]] FOVEAL_INLINE constexpr i32 channels_of_q() const {
    return head_dim - (q_rope ? rope_dim : 0);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 channels_of_k() const {
    return head_dim - (k_rope ? rope_dim : 0);
  }
  /// The argument that puts a head together from pieces, or null.
  [[nodiscard]] FOVEAL_INLINE constexpr const char* pieces() const {
    return q_rope ? "q_rope" : k_rope ? "k_rope" : scale_blocks != 0 ? "scales by block" : nullptr;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 group() const { return heads / kv_heads; }
  /// A bound on how many keys a tile visits.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 most_keys() const {
    return key_indices ? static_cast<i32>(top_k) : kv_len;
  }
  /// Of a tile that has room for so many. Under key_indices, queries share no keys.
  [[nodiscard]] FOVEAL_INLINE constexpr i32 tile_queries(i32 room) const {
    return key_indices ? 1 : room;
  }
  /// Whether the host knows every length and offset, and all sequences share them.
  [[nodiscard]] FOVEAL_INLINE constexpr bool uniform() const {
    return !cu_seqlens_q && !cu_seqlens_k && !kv_lens && !kv_starts && !q_offsets;
  }
};
#ifndef __CUDACC__
#pragma GCC diagnostic pop
#endif

}  // namespace foveal::portable
