// What attention's gradients are. Every backward kernel forms them here.
//
// With w a row's softmax weights, and g = grad_out . v for each key, the gradient of a score is
// w * (g - baseline). The baseline is the row's mean of g, which is grad_out . out, less the LSE's
// gradient. A sink is a score whose g is 0. Dropout multiplies g, and the w that reaches grad_v.
#pragma once

#include "ops/attention/score.h"
#include "ops/attention/softmax_merge.h"

namespace foveal::portable {

/// The queries that causal, the window and chunks let see at least one of the valid keys first to
/// last. With the two exchanged, those that see them all.
FOVEAL_INLINE constexpr Range queries_seeing_any(const AttentionProblem& p, const Sequence& s,
                                                 i32 first, i32 last) {
  i32 before = p.right;
  i32 after = p.left;
  if (p.chunked != 0) {
    before = lesser(before, p.chunk.remainder(first - s.keys.begin));
    after = lesser(after, p.chunk.value - 1 - p.chunk.remainder(last - s.keys.begin));
  }
  return {greater(0, first - s.offset - before), lesser(s.q_len, last - s.offset + after + 1)};
}

/// What is constant along a row of gradients. A score's weight is exp(score - base) * factor. The
/// default is a row with no key, whose weights are all 0.
struct RowGradient {
  float base = infinity();
  float factor = 1;
  float baseline = 0;

  [[nodiscard]] FOVEAL_INLINE bool is_empty() const { return base == infinity(); }
};

/// `agreement` is grad_out . out.
FOVEAL_INLINE RowGradient row_gradient(float lse, float agreement, float grad_lse) {
  if (lse == -infinity()) return {};
  return {lse, 1, agreement - grad_lse};
}

/// A large LSE has too few digits left for its row's sum: under a mask of the lowest float it has
/// none, and every weight would be 1. A kernel then forms the row's softmax again, for refined().
FOVEAL_INLINE bool is_coarse(const RowGradient& row) {
  return !row.is_empty() && PreciseMath::abs(row.base) >= 128;
}

/// `own` is over the call's keys and sink. It takes the LSE's place only if the two agree up to
/// rounding: an LSE that was merged from several calls must stand.
FOVEAL_INLINE RowGradient refined(const RowGradient& row, const SoftmaxPart& own) {
  const bool agrees =
      PreciseMath::abs(lse_of(own) - row.base) <= 0x1p-21F * PreciseMath::abs(row.base);
  return agrees ? RowGradient{own.base, 1 / own.sum, row.baseline} : row;
}

/// `T` is a float, or a vector of them. Its weight is this one's exponential, times the row's
/// factor. A score that was rounded another way than in the forward pass cannot overflow.
template <class T>
FOVEAL_INLINE T weight_exponent(const RowGradient& row, T score) {
  const T exponent = score - row.base;
  return exponent > 0.0F ? T{} : exponent;
}

template <class Math = PreciseMath>
FOVEAL_INLINE float weight_of(const RowGradient& row, float score) {
  return Math::exp2(weight_exponent(row, score) * kLog2E) * row.factor;
}

/// Of the score as the softmax saw it, and so of an additive mask. `pull` is grad_out . v, times
/// what dropout multiplied the weight by.
template <class T>
FOVEAL_INLINE T score_gradient(const RowGradient& row, T weight, T pull) {
  return weight * (pull - row.baseline);
}

/// The derivative of a capped score by the scaled product.
template <class T>
FOVEAL_INLINE T cap_slope(T capped, float inverse_cap) {
  const T ratio = capped * inverse_cap;
  return 1.0F - ratio * ratio;
}

}  // namespace foveal::portable
