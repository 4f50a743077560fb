// Applies the rules to the pairs of a query and a key that one lane holds of a step.
#pragma once

#include "kernels/attention/ampere_backward/device/sweep.h"
#include "ops/attention/dropout.h"

namespace foveal::cuda {

template <Scalar kType>
struct MathFor : FastMath {};
template <>
struct MathFor<Scalar::f32> : PreciseMath {};

template <BackwardConfig kConfig>
class LanePairs {
 public:
  using Math = MathFor<kConfig.dtype>;
  using Step = SweepStep<kConfig>;
  using Scores = Accumulator<kConfig.step>;

  /// The block's rows start at `first`. Only those that are `present` see anything.
  FOVEAL_INLINE LanePairs(const AttentionProblem& p, const Sequence& s, int first, Range present)
      : p_(p), s_(s), first_(first + Sweep<kConfig>::warp_row() + lane_row(0)) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = own(half);
      if (!present.contains(row)) continue;
      reach_[half] = kOwnsKeys ? queries_seeing_any(p, s, row, row) : keys_seen_by(p, s, row);
    }
  }

  /// One of the lane's two rows.
  FOVEAL_INLINE int own(int half) const { return first_ + 8 * half; }

  struct Scored {
    bool admitted;
    float score;
    float slope;  ///< Of the cap.
    float kept;   ///< What dropout multiplies the weight by.
  };

  /// Calls visit(i, scored) for each register of a step's products.
  template <class Visit>
  FOVEAL_INLINE void score(const Step& step, const Scores& products, Visit visit) const {
    const auto cap = ScoreRule<Math>::of({.softcap = kConfig.scores.softcap}, p_);
    const auto bias = ScoreRule<Math>::of({.alibi = kConfig.scores.alibi}, p_);
    const float slope = row_terms(kConfig.scores, p_, s_, step.head, 0, false).slope;
#pragma unroll
    for (int i = 0; i < Scores::kSize; ++i) {
      const int other = step.first + lane_column() + column_of(i);
      const int query = kOwnsKeys ? other : own(half_of(i));
      const int key = kOwnsKeys ? own(half_of(i)) : other;
      bool admitted = reach_[half_of(i)].contains(other);
      if (kConfig.scores.narrows_keys != 0 && p_.draft_mask && admitted) {
        admitted = draft_admits(p_, s_, query, key);
      }
      const float capped = cap.score({p_.scale}, products.r[i], 0.0F);
      const auto distance = static_cast<float>(query + s_.offset - key);
      visit(i, Scored{admitted,
                      bias.score({1, slope}, capped, distance,
                                 mask_at(step.head, query, key, admitted)),
                      kConfig.scores.softcap ? cap_slope(capped, p_.inverse_softcap) : 1.0F,
                      kept_at(step.head, query, key)});
    }
  }

  /// Products become weights, and pulls become the gradients of the scaled products; in the pass
  /// of the mask, of the scores. terms_of(i) is for register i's query.
  template <class TermsOf>
  FOVEAL_INLINE void differentiate(const Step& step, Scores& products, Scores& pulls,
                                   TermsOf terms_of) const {
    score(step, products, [&](int i, Scored scored) {
      const RowGradient row = terms_of(i);
      const float weight = weight_of<Math>(row, scored.score);
      const float slope = kConfig.pass == BackwardPass::mask ? 1.0F : scored.slope;
      products.r[i] = scored.admitted ? weight * scored.kept : 0;
      pulls.r[i] =
          scored.admitted ? score_gradient(row, weight, pulls.r[i] * scored.kept) * slope : 0;
    });
  }

 private:
  static constexpr bool kOwnsKeys = Sweep<kConfig>::kOwnsKeys;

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
