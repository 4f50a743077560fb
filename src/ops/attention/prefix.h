// A shared prefix that one kernel attends to for all queries at once, and the next starts after.
#pragma once

#include "ops/attention/sequence.h"

namespace foveal::portable {

/// The layout, in floats, of all queries' results over the shared prefix. Each token has a row for
/// each head: the values, and then the LSE.
struct PrefixResults {
  const AttentionProblem& p;

  FOVEAL_INLINE static constexpr i32 pitch(i32 v_dim) { return v_dim + 4; }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 tokens() const {
    return p.cu_seqlens_q ? p.q_extent : p.batch * p.q_len;
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i64 row(const Sequence& s, i32 query, i32 head) const {
    return i64{(p.cu_seqlens_q ? s.q_base : s.batch * p.q_len) + query} * p.heads + head;
  }
};

/// Whether all of a sequence's queries attend to the whole shared prefix, as sequence 0 holds it.
/// The problem has no left side to its window.
FOVEAL_INLINE bool takes_prefix(const AttentionProblem& p, const Sequence& s) {
  return keys_seen_by_all(p, s, 0, s.q_len - 1).end >= p.shared_keys &&
         (!p.kv_lens || p.kv_lens.at(0) >= p.shared_keys);
}

/// For a launch that has read the shared prefix through sequence 0's table. Of each other sequence
/// only the last shared page is compared: where pages are shared by content, it implies the rest.
template <class Lanes>
FOVEAL_INLINE void audit_prefix(const AttentionProblem& p, const Divisor& page_size, i32 worker,
                                i32 workers) {
  const i32 pages = page_size.quotient(p.shared_keys);
  const Sequence first = sequence_of(p, 0);
  if (first.keys.end < p.shared_keys) return;
  for (i32 n = worker * Lanes::kCount + Lanes::index(); n < greater(pages, p.batch);
       n += workers * Lanes::kCount) {
    if (n < pages && slot_of(p, first, n * page_size.value, page_size).row < 0) {
      report_bad_entry(p, first);
    }
    if (n < p.batch && takes_prefix(p, sequence_of(p, n)) &&
        p.page_table.at(n, pages - 1) != p.page_table.at(0, pages - 1)) {
      p.faults.report(Fault::shared_prefix, n);
    }
  }
}

}  // namespace foveal::portable
