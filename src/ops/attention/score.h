// What a query and a key score. Every kernel forms its scores here.
#pragma once

#include "base/math.h"
#include "ops/attention/sequence.h"

namespace foveal::portable {

/// The parts of the rule that a problem uses. A CUDA kernel is built for one value of it.
struct ScoreFeatures {
  bool softcap = false;
  bool alibi = false;
  /// Whether the last factor, the scale or the cap, is left to the softmax, which multiplies
  /// anyway. Scores then come in units of ScoreRule::unit().
  bool defers_factor = false;
  bool sinks = false;
  i32 narrows_keys = 0;  ///< 1 if there are chunks or a draft mask.
  i32 lists_keys = 0;    ///< 1 if there are key_indices.
  i32 score_mod = 0;     ///< 1 if the caller gave one. Its source is then part of the build.
  i32 mask_mod = 0;
  i32 dropout = 0;
};

/// The features for a kernel that can defer a factor. It must be positive, so that the largest
/// product is the largest score, and moderate, so that its products with other constants are too.
FOVEAL_INLINE constexpr ScoreFeatures score_features(const AttentionProblem& p, bool may_defer) {
  const bool capped = p.softcap > 0;
  const bool adds = p.alibi || p.functions.score_mod || (p.mask && p.mask.dtype != Scalar::boolean);
  const bool moderate = p.scale >= 0x1p-40F && p.scale <= 0x1p40F &&
                        (!capped || (p.softcap >= 0x1p-20F && p.softcap <= 0x1p20F));
  return {capped,
          static_cast<bool>(p.alibi),
          may_defer && moderate && !adds,
          static_cast<bool>(p.sinks),
          p.chunked != 0 || p.draft_mask ? 1 : 0,
          p.key_indices ? 1 : 0,
          p.functions.score_mod ? 1 : 0,
          p.functions.mask_mod ? 1 : 0,
          p.drop_below != 0 ? 1 : 0};
}

/// The problem for a build's key ranges. The compiler drops the tests of what it lacks.
FOVEAL_INLINE AttentionProblem for_key_ranges(const ScoreFeatures& features, AttentionProblem p) {
  if (features.narrows_keys == 0) {
    p.chunked = 0;
    p.draft_mask = {};
  }
  if (features.lists_keys == 0) p.key_indices = {};
  return p;
}

/// What is constant along a row of scores.
struct RowTerms {
  float scale = 1;  ///< The call's, times the query's own.
  float slope = 0;
  i32 position = 0;  ///< The key at which the query sits.
};

FOVEAL_INLINE RowTerms row_terms(const ScoreFeatures& features, const AttentionProblem& p,
                                 const Sequence& s, i32 head, i32 query, bool may_have_q_scale) {
  RowTerms row{p.scale, 0, query + s.offset};
  if (may_have_q_scale && p.q_scale) {
    row.scale *= load(p.q_scale, p.q_scale.offset(s.batch, head, s.q_base + query));
  }
  if (features.alibi) row.slope = load(p.alibi, p.alibi.offset(s.batch, head, 0));
  return row;
}

FOVEAL_INLINE float sink_of(const AttentionProblem& p, const Sequence& s, i32 head) {
  return load(p.sinks, p.sinks.offset(s.batch, head, 0));
}

/// A mask's entry is one of these, a bool that admits the key, or a number to add.
struct Unmasked {};

/// `T` is a float, or a vector of them.
template <class Math>
struct ScoreRule {
  ScoreFeatures features;
  float cap = 0;
  float inverse_cap = 0;

  FOVEAL_INLINE static ScoreRule of(const ScoreFeatures& features, const AttentionProblem& p) {
    return {features, p.softcap, p.inverse_softcap};
  }

  /// What a score of 1 is worth.
  [[nodiscard]] FOVEAL_INLINE float unit(float scale) const {
    if (!features.defers_factor) return 1;
    return features.softcap ? cap : scale;
  }

  /// `distance` is from the key to the row's position, either way.
  template <class T, class Mask = Unmasked>
  [[nodiscard]] FOVEAL_INLINE T score(const RowTerms& row, T product, T distance,
                                      Mask mask = {}) const {
    const T scaled = capped(product, row.scale);
    return masked(features.alibi ? with_alibi(scaled, row.slope, distance) : scaled, mask);
  }

  /// ALiBi and an additive mask commute, so a kernel may add this to the mask instead.
  template <class T>
  [[nodiscard]] FOVEAL_INLINE static T with_alibi(T score, float slope, T distance) {
    return score - slope * Math::abs(distance);
  }

 private:
  template <class T>
  [[nodiscard]] FOVEAL_INLINE T capped(T product, float scale) const {
    if (features.defers_factor) {
      return features.softcap ? Math::tanh(product * (scale * inverse_cap)) : product;
    }
    const T score = product * scale;
    if (!features.softcap) return score;
    // Down here tanh changes nothing, and under a huge cap the ratio has lost its digits.
    const T ratio = score * inverse_cap;
    return Math::abs(ratio) < 0x1p-12F ? score : cap * Math::tanh(ratio);
  }

  template <class T>
  FOVEAL_INLINE static T masked(T score, Unmasked /*mask*/) {
    return score;
  }
  FOVEAL_INLINE static float masked(float score, bool admits) {
    return admits ? score : -infinity();
  }
  template <class T>
  FOVEAL_INLINE static T masked(T score, T addend) {
    return score + addend;
  }
};

/// A mask's element, which load() gave, as ScoreRule takes it.
template <Scalar kMask>
FOVEAL_INLINE auto mask_entry(float element) {
  if constexpr (kMask == Scalar::boolean) {
    return element != 0;
  } else {
    return element;
  }
}

}  // namespace foveal::portable
