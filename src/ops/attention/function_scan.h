// Finds the flags of the blocks of a mask_mod, as mask_scan.h does for an array.
#pragma once

#include "ops/attention/function_blocks.h"
#include "ops/attention/function_calls.h"

namespace foveal::portable {

inline constexpr u32 kUndecided = kAdmitsSome | kChangesSome;

/// Some queries and keys of one head, all within their sequence.
struct MaskRegion {
  i32 batch;
  i32 head;
  i32 first_key;  ///< The sequence's.
  Range queries;
  Range keys;

  /// Its part of the `index`-th run of `width` keys.
  [[nodiscard]] FOVEAL_INLINE MaskRegion columns(i32 index, i32 width) const {
    return within(queries, {index * width, (index + 1) * width});
  }

  /// Of the block in that column. They are numbered line by line.
  [[nodiscard]] FOVEAL_INLINE MaskRegion patch(i32 column, i32 index) const {
    const i32 query = queries.begin + index / kPatchesInLine * kMaskPatch;
    const i32 key = column * kMaskBlock + index % kPatchesInLine * kMaskPatch;
    return within({query, query + kMaskPatch}, {key, key + kMaskPatch});
  }

  /// Its flags as far as bounds tell them; none if it is empty. The `Readers` call it together.
  template <class F, class Readers = OneReader>
  [[nodiscard]] FOVEAL_INLINE u32 bounded_flags(const Captured* arrays) const {
    if (queries.size() == 0 || keys.size() == 0) return 0;
    const Interval verdict = F::template mask_bounds<Readers>(
        arrays, {batch, batch}, {head, head}, interval_of(queries),
        interval_of({keys.begin - first_key, keys.end - first_key}));
    return (verdict.high != 0 ? kAdmitsSome : 0) | (verdict.low == 0 ? kChangesSome : 0);
  }

  /// Of a patch. All the lanes call it together.
  template <class F, class Lanes>
  [[nodiscard]] FOVEAL_INLINE u32 exact_flags(const Captured* arrays) const {
    if (queries.size() == 0 || keys.size() == 0) return 0;
    constexpr i32 kPairs = kMaskPatch * kMaskPatch;
    i32 admitted = 0;
    for (i32 round = 0; round < kPairs / Lanes::kCount; ++round) {
      // Past an end, the last query or key counts again.
      const i32 pair = round * Lanes::kCount + Lanes::index();
      const i32 query = lesser(queries.begin + pair / kMaskPatch, queries.end - 1);
      const i32 key = lesser(keys.begin + pair % kMaskPatch, keys.end - 1);
      admitted += F::mask_mod(arrays, {batch, head, query, key - first_key});
    }
    admitted = Lanes::sum(admitted);
    return (admitted > 0 ? kAdmitsSome : 0) | (admitted < kPairs ? kChangesSome : 0);
  }

 private:
  [[nodiscard]] FOVEAL_INLINE MaskRegion within(Range rows, Range columns) const {
    return {batch, head, first_key, intersection(queries, rows), intersection(keys, columns)};
  }
};

/// The blocks span the longest sequence that the call may have.
struct FunctionScan {
  AttentionProblem problem;
  u8* blocks = nullptr;
  i32 batches = 1;  ///< 1 if all sequences can share their blocks.
  i32 heads = 1;

  [[nodiscard]] FOVEAL_INLINE constexpr i32 rows() const {
    return ceil_div(problem.q_len, kMaskBlock);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 columns() const {
    return ceil_div(problem.kv_len, kMaskBlock);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i64 all_rows() const {
    return i64{batches} * heads * rows();
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i64 row_bytes() const {
    return function_row_bytes(columns());
  }

  /// What it writes, as AttentionProblem::mask_blocks.
  [[nodiscard]] FOVEAL_INLINE constexpr Array result() const {
    const i64 matrix = rows() * row_bytes();
    return {.data = blocks,
            .batch = batches > 1 ? heads * matrix : 0,
            .head = heads > 1 ? matrix : 0,
            .seq = row_bytes(),
            .dim = sizeof(FunctionBlock),
            .dtype = Scalar::i8,
            .alignment = 1};
  }

  /// One of all_rows().
  [[nodiscard]] FOVEAL_INLINE MaskRegion row(i32 index) const {
    const i32 matrix = index / rows();
    const Sequence s = batches == problem.batch ? sequence_of(problem, matrix / heads)
                                                : uniform_sequence(problem, 0);
    const i32 query = index % rows() * kMaskBlock;
    const Range queries{query, lesser(query + kMaskBlock, s.q_len)};
    // Sequences that share their blocks may differ in their queries' positions.
    const bool knows_reach = batches == problem.batch || problem.offset_rule == OffsetRule::fixed;
    return {s.batch, matrix % heads, s.keys.begin, queries,
            knows_reach ? keys_in_reach(problem, s, query, queries.end - 1) : s.keys};
  }
};

struct FunctionScanConfig {
  i32 warps = 16;
};

}  // namespace foveal::portable
