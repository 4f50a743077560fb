// One sequence of a batch: its lengths, which keys each query admits, and where a key is stored.
// Whatever the index arrays hold, all that is returned here is in bounds.
#pragma once

#include "base/convert.h"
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

/// The problem for a build that reads only some of the index arrays. The compiler then drops the
/// code for the others, which a short launch has no time to fetch.
FOVEAL_INLINE AttentionProblem with_only_lengths(AttentionProblem p, bool packed, bool shifted) {
  if (!packed) p.cu_seqlens_q = p.cu_seqlens_k = {};
  if (!shifted) {
    p.kv_starts = p.q_offsets = {};
    p.offset_rule =
        p.offset_rule == OffsetRule::fixed ? OffsetRule::fixed : OffsetRule::bottom_right;
  }
  return p;
}

/// An index that lies outside its range.
struct BadIndex {
  Fault fault;
  i32 row;
  i64 value;
  i32 low;
  i32 high;
};

struct OnlyClamp {
  FOVEAL_INLINE void operator()(const BadIndex& /*bad*/) const {}
};

/// Each bad index goes to `on_bad`, and is then clamped.
template <class OnBad = OnlyClamp>
FOVEAL_INLINE Sequence sequence_of(const AttentionProblem& p, i32 batch, OnBad on_bad = {}) {
  const auto entry = [&](Fault fault, const Indices& indices, i32 row, i32 low, i32 high) {
    const i64 value = indices.at(row);
    if (value < low || value > high) on_bad(BadIndex{fault, row, value, low, high});
    return static_cast<i32>(clamped<i64>(value, low, high));
  };
  const auto bounded = [&](Fault fault, i32 length, i32 most, bool is_final) {
    if (is_final && length > most) on_bad(BadIndex{fault, batch, length, 0, most});
    return lesser(length, most);
  };
  Sequence s{batch, 0, p.q_len, 0, {0, p.kv_len}, 0};
  if (p.cu_seqlens_q) {
    s.q_base = entry(Fault::cu_seqlens_q, p.cu_seqlens_q, batch, 0, p.q_extent);
    const i32 end = entry(Fault::cu_seqlens_q, p.cu_seqlens_q, batch + 1, s.q_base, p.q_extent);
    s.q_len = bounded(Fault::max_seqlen_q, end - s.q_base, p.q_len, true);
  }
  if (p.cu_seqlens_k) {
    s.kv_base = entry(Fault::cu_seqlens_k, p.cu_seqlens_k, batch, 0, p.kv_extent);
    const i32 end = entry(Fault::cu_seqlens_k, p.cu_seqlens_k, batch + 1, s.kv_base, p.kv_extent);
    s.keys.end = bounded(Fault::max_seqlen_k, end - s.kv_base, p.kv_len, !p.kv_lens);
  }
  if (p.kv_starts) s.keys.begin = entry(Fault::kv_starts, p.kv_starts, batch, 0, s.keys.end);
  if (p.kv_lens)
    s.keys.end = s.keys.begin + entry(Fault::kv_lens, p.kv_lens, batch, 0, s.keys.size());

  if (p.offset_rule == OffsetRule::bottom_right) {
    s.offset = s.keys.end - s.q_len;
  } else if (p.offset_rule == OffsetRule::fixed) {
    s.offset = s.keys.begin + p.offset;
  } else {
    s.offset = s.keys.begin + entry(Fault::q_offset, p.q_offsets, batch, -kMaxOffset, kMaxOffset);
  }
  return s;
}

/// The keys that causal, the window and chunks admit to at least one of the queries first to last.
FOVEAL_INLINE constexpr Range keys_in_reach(const AttentionProblem& p, const Sequence& s, i32 first,
                                            i32 last) {
  i32 left = p.left;
  i32 right = p.right;
  if (p.chunked != 0) {
    // Chunks count from the first valid key. A query that sits before it has none.
    const i32 low = first + s.offset - s.keys.begin;
    const i32 high = last + s.offset - s.keys.begin;
    left = lesser(left, p.chunk.remainder(greater(low, 0)));
    right = lesser(right, high < 0 ? -1 - high : p.chunk.value - 1 - p.chunk.remainder(high));
  }
  return {greater(s.keys.begin, first + s.offset - left),
          lesser(s.keys.end, last + s.offset + right + 1)};
}

/// What a tile of those queries steps through: their keys or, under key_indices, the places of a
/// query's list. key_list.h says which key is in a place.
FOVEAL_INLINE constexpr Range keys_seen_by_any(const AttentionProblem& p, const Sequence& s,
                                               i32 first, i32 last) {
  return p.key_indices ? Range{0, p.most_keys()} : keys_in_reach(p, s, first, last);
}

/// Under a draft mask, a sequence's queries belong to its last keys, one each.
FOVEAL_INLINE constexpr i32 first_draft_key(const Sequence& s) { return s.keys.end - s.q_len; }

/// For a problem with a draft mask, one of the sequence's queries, and a key that it sees.
FOVEAL_INLINE bool draft_admits(const AttentionProblem& p, const Sequence& s, i32 query, i32 key) {
  const i32 draft = key - first_draft_key(s);
  const i64 index = p.draft_mask.offset(s.batch, 0, s.q_base + query, draft);
  return draft < 0 || read_element<u8>(p.draft_mask.data, index) != 0;
}

/// The keys that every one of those queries admits, a mask aside: they need no test.
FOVEAL_INLINE constexpr Range keys_seen_by_all(const AttentionProblem& p, const Sequence& s,
                                               i32 first, i32 last) {
  const Range keys = keys_seen_by_any(p, s, /*first=*/last, /*last=*/first);
  return {keys.begin,
          p.draft_mask && !p.key_indices ? lesser(keys.end, first_draft_key(s)) : keys.end};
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

enum class KeyStorage { in_place, pages, beams };

/// Where a sequence's keys are stored. Nothing here branches on what it reads, so that a GPU has
/// many lookups in flight together.
///
/// A CUDA kernel that looks keys up `kEarly`, while the one before may still write the table, must
/// leave no entry in L1.
template <KeyStorage kStorage, bool kEarly = false>
class KeyFinder {
 public:
  /// `page_size` divides by p.kv_extent.
  FOVEAL_INLINE KeyFinder(const AttentionProblem& p, const Sequence& s, const Divisor& page_size)
      : p_(p), page_size_(page_size) {
    if constexpr (kStorage == KeyStorage::in_place) {
      first_ = {p.cu_seqlens_k ? 0 : s.batch, s.kv_base};
    } else {
      entries_ = static_cast<const u32*>(table().data) + s.batch * table().row * words();
    }
  }

  /// A table's entry, as it is stored.
  struct Entry {
    u32 low = 0;
    u32 high = 0;
  };

  /// A key that is `needed` is one of the sequence's. Any other has no row.
  [[nodiscard]] FOVEAL_INLINE KeySlot find(i32 key, bool needed = true) const {
    return slot_from(fetch(key, needed), key, needed);
  }

  /// The two halves of find(), for a kernel that has other work while the entry travels.
  [[nodiscard]] FOVEAL_INLINE Entry fetch(i32 key, bool needed) const {
    if constexpr (kStorage == KeyStorage::in_place) return {};
    const i32 column = kBeams ? key : page_size_.quotient(key);
    const u32* entry =
        entries_ + static_cast<u32>(needed ? column : 0) * (table().column * words());
    return {read_word(entry), words() == 2 ? read_word(entry + 1) : 0};
  }
  [[nodiscard]] FOVEAL_INLINE KeySlot slot_from(Entry entry, i32 key, bool needed) const {
    if constexpr (kStorage == KeyStorage::in_place)
      return {needed ? first_.row : -1, first_.slot + key};
    const bool good = needed & (entry.high == 0) & (entry.low < static_cast<u32>(p_.kv_rows));
    return {good ? static_cast<i32>(entry.low) : -1, kBeams ? key : page_size_.remainder(key)};
  }

 private:
  static constexpr bool kBeams = kStorage == KeyStorage::beams;

  FOVEAL_INLINE static u32 read_word(const u32* word) {
#ifdef __CUDACC__
    if constexpr (kEarly) return __ldcg(word);
#elif defined(__AMDGCN__)
    // A wait for a load from an unknown address space is a wait for all loads.
    return *(const __attribute__((address_space(1))) u32*)word;
#endif
    return read_element<u32>(word, 0);
  }
  [[nodiscard]] FOVEAL_INLINE const Indices& table() const {
    return kBeams ? p_.beam_table : p_.page_table;
  }
  [[nodiscard]] FOVEAL_INLINE i32 words() const { return table().dtype == Scalar::i64 ? 2 : 1; }

  const AttentionProblem& p_;
  const Divisor& page_size_;
  const u32* entries_ = nullptr;
  KeySlot first_;
};

/// For a key that was needed, and has no row.
FOVEAL_INLINE void report_bad_entry(const AttentionProblem& p, const Sequence& s) {
  p.faults.report(p.page_table ? Fault::page_table : Fault::beam_table, s.batch);
}

/// For a kernel that is built for every kind of storage. `key` is one of s.keys.
template <bool kEarly = false>
FOVEAL_INLINE KeySlot slot_of(const AttentionProblem& p, const Sequence& s, i32 key,
                              const Divisor& page_size) {
  if (p.page_table) return KeyFinder<KeyStorage::pages, kEarly>(p, s, page_size).find(key);
  if (p.beam_table) return KeyFinder<KeyStorage::beams, kEarly>(p, s, page_size).find(key);
  return KeyFinder<KeyStorage::in_place>(p, s, page_size).find(key);
}

}  // namespace foveal::portable
