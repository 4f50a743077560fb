// Finds the flags of the blocks of a mask_mod, as mask_scan.h does for an array.
#pragma once

#include "ops/attention/function_calls.h"
#include "ops/attention/mask_blocks.h"

namespace foveal::portable {

/// The blocks span the longest sequence that the call may have.
struct FunctionScan {
  AttentionProblem problem;
  u8* blocks = nullptr;  ///< Row-major.
  i32 batches = 1;       ///< 1 if all sequences can share their blocks.
  i32 heads = 1;

  /// The part of a block that lies within its sequence.
  struct Block {
    Sequence sequence;
    i32 head;
    Range queries;
    Range keys;
  };

  [[nodiscard]] FOVEAL_INLINE constexpr i64 rows() const {
    return ceil_div(problem.q_len, kMaskBlock);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i64 columns() const {
    return ceil_div(problem.kv_len, kMaskBlock);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i64 count() const {
    return i64{batches} * heads * rows() * columns();
  }

  /// What it writes, as AttentionProblem::mask_blocks.
  [[nodiscard]] FOVEAL_INLINE constexpr Array result() const {
    const i64 matrix = rows() * columns();
    return {
        blocks, batches > 1 ? heads * matrix : 0, heads > 1 ? matrix : 0, columns(), 1, Scalar::i8,
        1};
  }

  [[nodiscard]] FOVEAL_INLINE Block block(i64 index) const {
    const i64 matrix = index / columns() / rows();
    const auto batch = static_cast<i32>(matrix / heads);
    const Sequence s =
        batches == problem.batch ? sequence_of(problem, batch) : uniform_sequence(problem, 0);
    const i32 query = static_cast<i32>(index / columns() % rows()) * kMaskBlock;
    const i32 key = static_cast<i32>(index % columns()) * kMaskBlock;
    return {s,
            static_cast<i32>(matrix % heads),
            {query, lesser(query + kMaskBlock, s.q_len)},
            {greater(key, s.keys.begin), lesser(key + kMaskBlock, s.keys.end)}};
  }

  /// Its flags, if bounds decide them. If not, both flags, and the block must be looked at.
  template <class F>
  [[nodiscard]] FOVEAL_INLINE u32 bounded_flags(const Block& at) const {
    if (at.queries.size() == 0 || at.keys.size() == 0) return 0;
    const i32 first = at.sequence.keys.begin;
    const Interval verdict = F::mask_bounds(
        problem.functions.arrays, {at.sequence.batch, at.sequence.batch}, {at.head, at.head},
        interval_of(at.queries), interval_of({at.keys.begin - first, at.keys.end - first}));
    return (verdict.high != 0 ? kAdmitsSome : 0) | (verdict.low == 0 ? kChangesSome : 0);
  }

  /// All the lanes call it together. It stops once it has seen both a true and a false.
  template <class F, class Lanes>
  [[nodiscard]] FOVEAL_INLINE u32 exact_flags(const Block& at) const {
    i32 admitted = 0;
    i32 seen = 0;
    for (i32 query = at.queries.begin; query < at.queries.end; ++query) {
      i32 own = 0;
      for (i32 key = at.keys.begin + Lanes::index(); key < at.keys.end; key += Lanes::kCount) {
        own +=
            F::mask_mod(problem.functions.arrays, ScorePlace::in(at.sequence, at.head, query, key));
      }
      admitted += Lanes::sum(own);
      seen += at.keys.size();
      if (admitted > 0 && admitted < seen) break;
    }
    return (admitted > 0 ? kAdmitsSome : 0) | (admitted < seen ? kChangesSome : 0);
  }
};

}  // namespace foveal::portable
