// How a kernel that is compiled at run time calls a caller's functions.
#pragma once

#include "ops/attention/sequence.h"
#include "ops/function/intervals.h"

namespace foveal::portable {

/// A build's source defines it: see function_source.h.
struct CallersFunctions;

/// A function's arguments. Those of a tile's padding may lie a little outside the sequence.
struct ScorePlace {
  i32 batch;
  i32 head;
  i32 query;
  i32 key;

  /// `key` is numbered as Sequence numbers it.
  FOVEAL_INLINE static ScorePlace in(const Sequence& s, i32 head, i32 query, i32 key) {
    return {s.batch, head, query, key - s.keys.begin};
  }
  [[nodiscard]] FOVEAL_INLINE ScorePlace after(i32 keys) const {
    return {batch, head, query, key + keys};
  }
};

/// score_mod. If `kMasked`, a score that the mask has hidden stays hidden.
template <class Math, bool kMasked, class F = CallersFunctions>
FOVEAL_INLINE float modified_score(const AttentionProblem& p, float score, const ScorePlace& at) {
  const float modified = F::template score_mod<Math>(p.functions.arrays, score, at);
  return kMasked && score == -infinity() ? score : modified;
}

/// The part of score_mod that is constant along a diagonal: see diagonal_term().
template <class Math, class F = CallersFunctions>
FOVEAL_INLINE float term_of_diagonal(const AttentionProblem& p, const ScorePlace& at) {
  return F::template diagonal_term<Math>(p.functions.arrays, at);
}

/// score_mod, where that part is known.
template <class Math, bool kMasked, class F = CallersFunctions>
FOVEAL_INLINE float modified_score(const AttentionProblem& p, float score, const ScorePlace& at,
                                   float term) {
  const float modified = F::template score_mod_given<Math>(p.functions.arrays, score, at, term);
  return kMasked && score == -infinity() ? score : modified;
}

/// Its derivative by the score.
template <class Math, class F = CallersFunctions>
FOVEAL_INLINE float slope_of_modified(const AttentionProblem& p, float score,
                                      const ScorePlace& at) {
  return F::template score_slope<Math>(p.functions.arrays, score, at);
}

/// mask_mod. The parameter is there so that a kernel's call of it depends on the kernel's config.
template <auto kConfig, class F = CallersFunctions>
FOVEAL_INLINE bool function_admits(const AttentionProblem& p, const ScorePlace& at) {
  return F::mask_mod(p.functions.arrays, at) != 0;
}

}  // namespace foveal::portable
