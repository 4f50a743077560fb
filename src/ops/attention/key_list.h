// Attention to the keys that each query lists in key_indices. A tile then has one query, and steps
// through the places of its list.
#pragma once

#include "ops/attention/sequence.h"

namespace foveal::portable {

inline constexpr i32 kNoKey = -1;

/// The key in a place of a query's list; kNoKey if there is none, or if the query does not admit
/// it. A bad index goes to `on_bad`, and is left out.
template <class OnBad = OnlyClamp>
FOVEAL_INLINE i32 listed_key(const AttentionProblem& p, const Sequence& s, i32 query, i32 place,
                             OnBad on_bad = {}) {
  const Array& lists = p.key_indices;
  const i64 at = lists.offset(s.batch, 0, s.q_base + query, place);
  const i64 value = lists.dtype == Scalar::i64 ? read_element<i64>(lists.data, at)
                                               : read_element<i32>(lists.data, at);
  if (value < s.keys.begin || value >= s.keys.end) {
    if (value != kNoKey)
      on_bad(BadIndex{Fault::key_indices, s.batch, value, s.keys.begin, s.keys.end - 1});
    return kNoKey;
  }
  const auto key = static_cast<i32>(value);
  const bool admitted = keys_in_reach(p, s, query, query).contains(key) &&
                        (!p.draft_mask || draft_admits(p, s, query, key));
  return admitted ? key : kNoKey;
}

/// Where that key is stored. It has no row if it is left out, and faults have then been reported.
FOVEAL_INLINE KeySlot listed_slot(const AttentionProblem& p, const Sequence& s, i32 query,
                                  i32 place, const Divisor& page_size) {
  const i32 key = listed_key(p, s, query, place,
                             [&](const BadIndex& bad) { p.faults.report(bad.fault, bad.row); });
  if (key == kNoKey) return {};
  const KeySlot slot = slot_of(p, s, key, page_size);
  if (slot.row < 0) report_bad_entry(p, s);
  return slot;
}

/// For a kernel whose scores know a key only by its place. Null if it can run the problem.
FOVEAL_INLINE constexpr const char* refusal_of_places(const AttentionProblem& p) {
  return p.key_indices && (p.mask || p.alibi) ? "takes key_indices only without mask and alibi"
                                              : nullptr;
}

}  // namespace foveal::portable
