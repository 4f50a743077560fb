// What a launch owes to its whole batch, beside its tiles: reporting bad lengths, and clearing the
// packed rows that no tile writes. Each worker does a share, with lanes that would be idle.
#pragma once

#include "ops/attention/sequence.h"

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

template <class Lanes>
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

}  // namespace foveal::portable
