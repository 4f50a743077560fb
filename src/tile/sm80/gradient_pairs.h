// Applies the backward pass's rules to the pairs of a query and a key that one lane holds.
#pragma once

#include "ops/attention/dropout.h"
#include "ops/attention/function_calls.h"
#include "ops/attention/gradient_problem.h"
#include "tile/sm80/fragment.h"

namespace foveal::cuda {

template <Scalar kType>
struct MathFor : FastMath {};
template <>
struct MathFor<Scalar::f32> : PreciseMath {};

/// A warp holds 16 rows of one side, against a step of the other. The config has `dtype`, `mask`,
/// `scores`, `step` and owns_keys().
template <auto kConfig>
class LanePairs {
 public:
  using Math = MathFor<kConfig.dtype>;
  using Scores = Accumulator<kConfig.step>;

  /// The warp's rows start at `first`. Only those that are `present` see anything.
  FOVEAL_INLINE LanePairs(const AttentionProblem& p, const Sequence& s, int first, Range present)
      : p_(p), s_(s), first_(first + lane_row(0)) {
    const AttentionProblem ranges = for_key_ranges(kConfig.scores, p);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = own(half);
      if (!present.contains(row)) continue;
      reach_[half] =
          kOwnsKeys ? queries_seeing_any(ranges, s, row, row) : keys_seen_by(ranges, s, row);
    }
  }

  /// One of the lane's two rows.
  FOVEAL_INLINE int own(int half) const { return first_ + 8 * half; }

  /// The other side's rows that causal, the window and chunks let it meet.
  FOVEAL_INLINE Range reach(int half) const { return reach_[half]; }

  /// Products become weights, and pulls become the gradients of the scaled products; or, if
  /// kOfMask, of the mask. `head` is the queries', and the step starts at the other side's row
  /// `first`. terms_of(i) is for register i's query.
  template <bool kOfMask = false, class TermsOf>
  FOVEAL_INLINE void differentiate(int head, int first, Scores& products, Scores& pulls,
                                   TermsOf terms_of) const {
    score(head, first, products, [&](int i, Scored scored) {
      const RowGradient row = terms_of(i);
      const float weight = weight_of<Math>(row, scored.score);
      const float slope = kOfMask ? scored.mod_slope : scored.mod_slope * scored.cap_slope;
      products.r[i] = scored.admitted ? weight * scored.kept : 0;
      pulls.r[i] =
          scored.admitted ? score_gradient(row, weight, pulls.r[i] * scored.kept) * slope : 0;
    });
  }

  /// Adds a step of keys to the lane's share of its rows' softmax, for refine().
  FOVEAL_INLINE void weigh_again(int head, int first, const Scores& products,
                                 SoftmaxPart (&own)[2]) const {
    score(head, first, products, [&](int i, Scored scored) {
      const SoftmaxPart one = single_logit(scored.admitted ? scored.score : -infinity());
      own[half_of(i)] = joined<Math>(own[half_of(i)], one).whole;
    });
  }

  FOVEAL_INLINE void refine(int head, SoftmaxPart (&own)[2], RowGradient (&terms)[2]) const {
    constexpr bool kSinks = kConfig.scores.sinks;
    const float sink = kSinks ? sink_of(p_, s_, head) : 0;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int distance = 1; distance < Warp::kRowLanes; distance *= 2) {
        const SoftmaxPart other{__shfl_xor_sync(kFullWarp, own[half].base, distance),
                                __shfl_xor_sync(kFullWarp, own[half].sum, distance)};
        own[half] = joined(own[half], other).whole;
      }
      if (is_coarse(terms[half]))
        terms[half] = refined(terms[half], close_row(own[half], kSinks, sink).whole);
    }
  }

 private:
  static constexpr bool kOwnsKeys = kConfig.owns_keys();

  struct Scored {
    bool admitted;
    float score;
    float cap_slope;
    float mod_slope;
    float kept;  ///< What dropout multiplies the weight by.
  };

  /// Calls visit(i, scored) for each register of a step's products.
  template <class Visit>
  FOVEAL_INLINE void score(int head, int first, const Scores& products, Visit visit) const {
    constexpr ScoreFeatures kScores = kConfig.scores;
    const auto cap = ScoreRule<Math>::of({.softcap = kScores.softcap}, p_);
    const auto bias = ScoreRule<Math>::of({.alibi = kScores.alibi}, p_);
    const float slope = row_terms(kScores, p_, s_, head, 0, false).slope;
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      const int other = first + lane_column() + column_of(i);
      const int query = kOwnsKeys ? other : own(half_of(i));
      const int key = kOwnsKeys ? own(half_of(i)) : other;
      bool admitted = reach_[half_of(i)].contains(other);
      if (kScores.narrows_keys != 0 && p_.draft_mask && admitted) {
        admitted = draft_admits(p_, s_, query, key);
      }
      const float capped = cap.score({p_.scale}, products.r[i], 0.0F);
      const auto distance = static_cast<float>(query + s_.offset - key);
      Scored scored{admitted,
                    bias.score({1, slope}, capped, distance, mask_at(head, query, key, admitted)),
                    kScores.softcap ? cap_slope(capped, p_.inverse_softcap) : 1.0F, 1.0F,
                    kept_at(head, query, key)};
      const ScorePlace at = ScorePlace::in(s_, head, query, key);
      if constexpr (kScores.score_mod != 0) {
        constexpr bool kMasked = kConfig.mask != Scalar::none;
        scored.mod_slope = slope_of_modified<Math>(p_, scored.score, at);
        scored.score = modified_score<Math, kMasked>(p_, scored.score, at);
        scored.admitted &= scored.score != -infinity();
      }
      if constexpr (kScores.mask_mod != 0) scored.admitted &= function_admits<kConfig>(p_, at);
      visit(i, scored);
    }
  }

  FOVEAL_INLINE float kept_at(int head, int query, int key) const {
    if constexpr (kConfig.scores.dropout == 0) return 1;
    return dropout_keeps(p_, s_, dropout_row(p_, s_, head, query), key) ? p_.kept_factor : 0;
  }

  FOVEAL_INLINE auto mask_at(int head, int query, int key, bool admitted) const {
    if constexpr (kConfig.mask == Scalar::none) {
      return Unmasked{};
    } else {
      const i64 at = p_.mask.offset(s_.batch, head, query, key);
      return mask_entry<kConfig.mask>(admitted ? load(p_.mask.data, kConfig.mask, at) : 0);
    }
  }

  const AttentionProblem& p_;
  const Sequence& s_;
  int first_;
  Range reach_[2];  ///< Of the other side's rows.
};

}  // namespace foveal::cuda
