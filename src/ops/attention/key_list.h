// Attention to the keys that each query lists in key_indices. A tile then has one query, and steps
// through the places of its list.
#pragma once

#include "ops/attention/sequence.h"

namespace foveal::portable {

inline constexpr i32 kNoKey = -1;

/// As it is stored, so that a GPU need not wait for it before it is used.
struct ListEntry {
  i32 low = kNoKey;
  i32 high = kNoKey;  ///< Only of an int64.

  FOVEAL_INLINE static ListEntry at(const AttentionProblem& p, const Sequence& s, i32 query,
                                    i32 place) {
    const Array& lists = p.key_indices;
    const i64 index = lists.offset(s.batch, 0, s.q_base + query, place);
    const bool wide = lists.dtype == Scalar::i64;
    return {read_element<i32>(lists.data, wide ? 2 * index : index),
            wide ? read_element<i32>(lists.data, 2 * index + 1) : 0};
  }
  [[nodiscard]] FOVEAL_INLINE i64 value(const AttentionProblem& p) const {
    return p.key_indices.dtype == Scalar::i64 ? i64{high} << 32 | static_cast<u32>(low) : low;
  }
};

/// The key that an entry of a query's list names; kNoKey if there is none, or if the query does not
/// admit it. A bad index goes to `on_bad`, and is left out.
template <class OnBad>
FOVEAL_INLINE i32 key_named(const AttentionProblem& p, const Sequence& s, i32 query, i64 value,
                            OnBad on_bad) {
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

template <class OnBad = OnlyClamp>
FOVEAL_INLINE i32 listed_key(const AttentionProblem& p, const Sequence& s, i32 query, i32 place,
                             OnBad on_bad = {}) {
  return key_named(p, s, query, ListEntry::at(p, s, query, place).value(p), on_bad);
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
