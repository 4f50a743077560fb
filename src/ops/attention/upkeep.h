// What a launch owes to its whole batch, beside its tiles: reporting bad lengths, and clearing the
// packed rows that no tile writes. Each worker does a share, with lanes that would be idle.
#pragma once

#include "ops/attention/tiles.h"

namespace foveal::portable {

/// Those of the tokens outside `owned`.
template <class Lanes>
FOVEAL_INLINE void clear_rows(const AttentionProblem& p, Range owned, i32 worker, i32 workers) {
  for (i32 row = worker; row < (p.q_extent - owned.size()) * p.heads; row += workers) {
    i32 token = row / p.heads;
    if (token >= owned.begin) token += owned.size();
    const i32 head = row % p.heads;
    for (i32 channel = Lanes::index(); p.clears_out != 0 && channel < p.v_dim;
         channel += Lanes::kCount) {
      store(p.out, p.out.offset(0, head, token, channel), 0);
    }
    if (p.clears_lse != 0) write_element(p.lse.data, p.lse.offset(0, head, token), -infinity());
  }
}

template <class Lanes = OneLane>
FOVEAL_INLINE void do_upkeep(const AttentionProblem& p, i32 worker, i32 workers) {
  if (p.uniform()) return;
  for (i32 batch = worker * Lanes::kCount + Lanes::index(); batch < p.batch;
       batch += workers * Lanes::kCount) {
    sequence_of(p, batch, [&](const BadIndex& bad) { p.faults.report(bad.fault, batch); });
  }
  if ((p.clears_out | p.clears_lse) == 0) return;
  const i32 first = clamped_index(p.cu_seqlens_q, 0, 0, p.q_extent);
  const i32 end = clamped_index(p.cu_seqlens_q, p.batch, first, p.q_extent);
  clear_rows<Lanes>(p, {first, end}, worker, workers);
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
