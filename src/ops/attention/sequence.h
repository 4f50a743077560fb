// One sequence of a batch: its lengths, which keys each query admits, and where a key is stored.
// Whatever the index arrays hold, all that is returned here is in bounds.
#pragma once

#include "ops/attention/problem.h"

namespace foveal::portable {

/// Keys are numbered as the mask and the tables number them: left padding counts.
struct Sequence {
  i32 batch = 0;
  i32 q_base = 0;  ///< The packed token that is query 0.
  i32 q_len = 0;
  i32 kv_base = 0;  ///< The packed token that is key 0.
  Range keys;       ///< The valid ones.
  i32 offset = 0;   ///< Query i sits at key i + offset.
};

FOVEAL_INLINE i32 clamped_index(const Indices& indices, i32 row, i32 low, i32 high) {
  return static_cast<i32>(clamped<i64>(indices.at(row), low, high));
}

/// sequence_of() for a uniform problem, in much less code.
FOVEAL_INLINE constexpr Sequence uniform_sequence(const AttentionProblem& p, i32 batch) {
  const i32 offset = p.offset_rule == OffsetRule::fixed ? p.offset : p.kv_len - p.q_len;
  return {batch, 0, p.q_len, 0, {0, p.kv_len}, offset};
}

FOVEAL_INLINE Sequence sequence_of(const AttentionProblem& p, i32 batch) {
  Sequence s{batch, 0, p.q_len, 0, {0, p.kv_len}, 0};
  if (p.cu_seqlens_q) {
    s.q_base = clamped_index(p.cu_seqlens_q, batch, 0, p.q_extent);
    const i32 end = clamped_index(p.cu_seqlens_q, batch + 1, s.q_base, p.q_extent);
    s.q_len = lesser(end - s.q_base, p.q_len);
  }
  if (p.cu_seqlens_k) {
    s.kv_base = clamped_index(p.cu_seqlens_k, batch, 0, p.kv_extent);
    const i32 end = clamped_index(p.cu_seqlens_k, batch + 1, s.kv_base, p.kv_extent);
    s.keys.end = lesser(end - s.kv_base, p.kv_len);
  }
  if (p.kv_starts) s.keys.begin = clamped_index(p.kv_starts, batch, 0, s.keys.end);
  if (p.kv_lens) s.keys.end = s.keys.begin + clamped_index(p.kv_lens, batch, 0, s.keys.size());

  if (p.offset_rule == OffsetRule::bottom_right) {
    s.offset = s.keys.end - s.q_len;
  } else if (p.offset_rule == OffsetRule::fixed) {
    s.offset = s.keys.begin + p.offset;
  } else {
    s.offset = s.keys.begin + clamped_index(p.q_offsets, batch, -kMaxOffset, kMaxOffset);
  }
  return s;
}

/// The keys that causal and the window admit to at least one of the queries first to last.
FOVEAL_INLINE constexpr Range keys_seen_by_any(const AttentionProblem& p, const Sequence& s,
                                               i32 first, i32 last) {
  return {greater(s.keys.begin, first + s.offset - p.left),
          lesser(s.keys.end, last + s.offset + p.right + 1)};
}

/// The keys that they admit to every one of those queries: no mask is needed there.
FOVEAL_INLINE constexpr Range keys_seen_by_all(const AttentionProblem& p, const Sequence& s,
                                               i32 first, i32 last) {
  return keys_seen_by_any(p, s, /*first=*/last, /*last=*/first);
}

FOVEAL_INLINE constexpr Range keys_seen_by(const AttentionProblem& p, const Sequence& s,
                                           i32 query) {
  return keys_seen_by_any(p, s, query, query);
}

/// A key's indices on the batch and sequence axes of k, v and their scales.
struct KeySlot {
  i32 row = -1;  ///< -1 if its table entry is bad: the key is left out.
  i32 slot = 0;
};

FOVEAL_INLINE i32 table_row(const AttentionProblem& p, const Indices& table, i32 batch,
                            i32 column) {
  const i64 row = table.at(batch, column);
  return row >= 0 && row < p.kv_rows ? static_cast<i32>(row) : -1;
}

/// `key` is one of s.keys; `page_size` divides by p.kv_extent.
FOVEAL_INLINE KeySlot slot_of(const AttentionProblem& p, const Sequence& s, i32 key,
                              const Divisor& page_size) {
  if (p.page_table) {
    return {table_row(p, p.page_table, s.batch, page_size.quotient(key)), page_size.remainder(key)};
  }
  if (p.beam_table) return {table_row(p, p.beam_table, s.batch, key), key};
  return {p.cu_seqlens_k ? 0 : s.batch, s.kv_base + key};
}

}  // namespace foveal::portable
