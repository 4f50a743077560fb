// Turns a step's q.k into weights. A sub-group takes a row at a time, and a lane four of its keys.
#pragma once

#include "kernels/attention/sycl/device/rows.h"
#include "ops/attention/score.h"
#include "ops/attention/softmax_merge.h"
#include "tile/sycl/product.h"

namespace foveal::oneapi {

struct Step {
  i32 first_key = 0;
  bool reads_mask = false;
  const SyclKeyNote* notes = nullptr;
};

class RowScores {
 public:
  FOVEAL_INLINE RowScores(const AttentionRows& rows, i32 row)
      : p_(rows.params.problem),
        sequence_(rows.tile.sequence),
        query_(rows.query(row)),
        seen_(keys_seen_by(p_, rows.tile.sequence, rows.query(row))),
        mask_offset_(rows.offset(p_.mask, row)),
        rule_(Rule::of(score_features(p_, /*may_defer=*/false), p_)),
        terms_(row_terms(rule_.features, p_, rows.tile.sequence, rows.head(row), rows.query(row),
                         /*may_have_q_scale=*/true)) {}

  [[nodiscard]] FOVEAL_INLINE float of(const Step& step, i32 column, float product) const {
    const i32 key = step.first_key + column;
    const SyclKeyNote& note = step.notes[column];
    if (!seen_.contains(key) || note.slot.row < 0) return -infinity();
    if (p_.draft_mask && !p_.key_indices && !draft_admits(p_, sequence_, query_, key))
      return -infinity();
    const RowTerms terms{terms_.scale * note.k_scale, terms_.slope};
    const auto distance = static_cast<float>(terms_.position - key);
    if (!step.reads_mask) return rule_.score(terms, product, distance);
    const float mask = load(p_.mask, mask_offset_ + key * p_.mask.dim);
    return p_.mask.dtype == Scalar::boolean ? rule_.score(terms, product, distance, mask != 0)
                                            : rule_.score(terms, product, distance, mask);
  }

 private:
  using Rule = ScoreRule<PreciseMath>;

  const AttentionProblem& p_;
  const Sequence& sequence_;
  i32 query_;
  Range seen_;
  i64 mask_offset_;
  Rule rule_;
  RowTerms terms_;
};

/// The weights replace the products.
FOVEAL_INLINE void weigh(const Group& group, const AttentionRows& rows, const Step& step,
                         LocalMatrix products, SyclRowNote* notes) {
  constexpr i32 kOwnKeys = SyclAttentionConfig::kKeys / kSubGroupSize;
  const i32 lane = SubGroup::index();
  for (i32 row = Group::sub_group(); row < rows.count(); row += group.sub_groups()) {
    const RowScores row_scores(rows, row);
    const SoftmaxPart before{notes[row].maximum, notes[row].sum};
    float scores[kOwnKeys];
    float top = before.base;
#pragma unroll
    for (i32 i = 0; i < kOwnKeys; ++i) {
      const i32 column = i * kSubGroupSize + lane;
      scores[i] = row_scores.of(step, column, products(row, column));
      top = greater(top, scores[i]);  // It passes over NaN, which reaches the sum.
    }

    SoftmaxPart after{SubGroup::maximum(top), 0};
    const float base = after.base == -infinity() ? 0 : after.base;
#pragma unroll
    for (i32 i = 0; i < kOwnKeys; ++i) {
      const float weight = PreciseMath::exp2((scores[i] - base) * kLog2E);
      products(row, i * kSubGroupSize + lane) = weight;
      after.sum += weight;
    }
    const float kept = rebased(before.base, after.base);
    after.sum = SubGroup::sum(after.sum) + before.sum * kept;
    if (lane == 0) notes[row] = {after.base, after.sum, kept};
  }
}

}  // namespace foveal::oneapi
