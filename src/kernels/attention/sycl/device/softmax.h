// Turns a step's q.k into weights. A sub-group takes a row at a time, and a lane four of its keys.
#pragma once

#include "kernels/attention/sycl/device/rows.h"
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
        seen_(keys_seen_by(p_, rows.tile.sequence, rows.query(row))),
        position_(rows.query(row) + rows.tile.sequence.offset),
        mask_offset_(rows.offset(p_.mask, row)),
        scale_(p_.q_scale ? p_.scale * load(p_.q_scale, rows.offset(p_.q_scale, row)) : p_.scale),
        slope_(p_.alibi ? load(p_.alibi, rows.offset(p_.alibi, row)) : 0) {}

  [[nodiscard]] FOVEAL_INLINE float of(const Step& step, i32 column, float product) const {
    const i32 key = step.first_key + column;
    const SyclKeyNote& note = step.notes[column];
    if (!seen_.contains(key) || note.slot.row < 0) return -infinity();
    float score = product * scale_ * note.k_scale;
    if (p_.softcap > 0) score = p_.softcap * sycl::tanh(score / p_.softcap);
    if (p_.alibi) score -= slope_ * sycl::fabs(static_cast<float>(position_ - key));
    if (!step.reads_mask) return score;
    const float mask = load(p_.mask, mask_offset_ + key * p_.mask.dim);
    if (p_.mask.dtype != Scalar::boolean) return score + mask;
    return mask != 0 ? score : -infinity();
  }

 private:
  const AttentionProblem& p_;
  Range seen_;
  i32 position_;
  i64 mask_offset_;
  float scale_;
  float slope_;
};

/// A row of `weights` may lie over the same row of `products`.
template <class Operand>
FOVEAL_INLINE void weigh(const Group& group, const AttentionRows& rows, const Step& step,
                         LocalMatrix<float> products, LocalMatrix<Operand> weights,
                         SyclRowNote* notes) {
  constexpr i32 kOwnKeys = SyclAttentionConfig::kKeys / kSubGroupSize;
  const i32 lane = SubGroup::index();
  for (i32 row = Group::sub_group(); row < rows.count(); row += group.sub_groups()) {
    const RowScores row_scores(rows, row);
    const SoftmaxPart before{notes[row].maximum, notes[row].sum};
    float scores[kOwnKeys];
    float top = before.maximum;
#pragma unroll
    for (i32 i = 0; i < kOwnKeys; ++i) {
      const i32 column = i * kSubGroupSize + lane;
      scores[i] = row_scores.of(step, column, products(row, column));
      top = greater(top, scores[i]);  // It passes over NaN, which reaches the sum.
    }

    SoftmaxPart after{SubGroup::maximum(top), 0};
    const float base = after.maximum == -infinity() ? 0 : after.maximum;
#pragma unroll
    for (i32 i = 0; i < kOwnKeys; ++i) {
      const float weight = exponential(scores[i] - base);
      weights(row, i * kSubGroupSize + lane) = to_operand<Operand>(weight);
      after.sum += weight;
    }
    const float kept = before.weight_in(after);
    after.sum = SubGroup::sum(after.sum) + before.sum * kept;
    if (lane == 0) notes[row] = {after.maximum, after.sum, kept};
  }
}

}  // namespace foveal::oneapi
