// Joins softmaxes over disjoint keys.
//
// A part keeps its largest score and its sum apart: inside one log-sum-exp, a very negative
// additive mask would swallow the sum.
#pragma once

#include "base/convert.h"

namespace foveal::portable {

#ifdef __CUDACC__
FOVEAL_INLINE float exponential(float x) { return expf(x); }
FOVEAL_INLINE float logarithm(float x) { return logf(x); }
#else
FOVEAL_INLINE float exponential(float x) { return __builtin_expf(x); }
FOVEAL_INLINE float logarithm(float x) { return __builtin_logf(x); }
#endif

/// One row's softmax over some keys. The default has none. A NaN score makes `sum` NaN.
struct SoftmaxPart {
  float maximum = -infinity();
  float sum = 0;  ///< Of exp(score - maximum).

  /// What this part's sum and its unnormalised values are multiplied by, as a share of `whole`.
  [[nodiscard]] FOVEAL_INLINE float weight_in(const SoftmaxPart& whole) const {
    return maximum == -infinity() ? 0.0F : exponential(maximum - whole.maximum);
  }
  /// What turns the unnormalised values into the result: 0 if no key was admitted.
  [[nodiscard]] FOVEAL_INLINE float normaliser() const { return sum == 0 ? 0.0F : 1 / sum; }
  [[nodiscard]] FOVEAL_INLINE float lse() const { return maximum + logarithm(sum); }
};

FOVEAL_INLINE SoftmaxPart joined(const SoftmaxPart& a, const SoftmaxPart& b) {
  SoftmaxPart whole{greater(a.maximum, b.maximum), 0};
  whole.sum = a.sum * a.weight_in(whole) + b.sum * b.weight_in(whole);
  return whole;
}

/// A sink, or a normalised result with that LSE.
FOVEAL_INLINE SoftmaxPart single_logit(float logit) { return {logit, 1}; }

}  // namespace foveal::portable
