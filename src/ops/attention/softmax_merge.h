// How softmaxes over disjoint keys join, and how a row ends.
//
// A part keeps its base and its sum apart: inside one log-sum-exp, a very negative additive mask
// would swallow the sum.
#pragma once

#include "base/math.h"

namespace foveal::portable {

/// One row's softmax over some keys. The default has none. A NaN score makes `sum` NaN.
struct SoftmaxPart {
  float base = -infinity();  ///< The largest score, or near it.
  float sum = 0;             ///< Of exp(score - base).
};

/// A sink, or a normalised result with that LSE.
FOVEAL_INLINE SoftmaxPart single_logit(float logit) {
  return {logit, logit == -infinity() ? 0.0F : 1.0F};
}

/// What a weight under the base `from` is worth under `to`, which is no lower. `unit` turns a
/// difference of scores into powers of two.
template <class Math = PreciseMath>
FOVEAL_INLINE float rebased(float from, float to, float unit = kLog2E) {
  return from == to ? 1.0F : Math::exp2((from - to) * unit);
}

/// The whole's unnormalised values are `kept` times the first part's, plus `added` times the
/// second's.
struct JoinedParts {
  SoftmaxPart whole;
  float kept;
  float added;
};

template <class Math = PreciseMath>
FOVEAL_INLINE JoinedParts joined(const SoftmaxPart& first, const SoftmaxPart& second,
                                 float unit = kLog2E) {
  const float base = Math::max(first.base, second.base);
  const float kept = rebased<Math>(first.base, base, unit);
  const float added = rebased<Math>(second.base, base, unit);
  return {{base, first.sum * kept + second.sum * added}, kept, added};
}

template <class Math = PreciseMath>
FOVEAL_INLINE float lse_of(const SoftmaxPart& part) {
  return part.base + kLn2 * Math::log2(part.sum);
}

struct ClosedRow {
  SoftmaxPart whole;  ///< With the sink: the row's LSE is this one's.
  float factor;       ///< From the keys' unnormalised values to the result; 0 if there is no key.
};

template <class Math = PreciseMath>
FOVEAL_INLINE ClosedRow close_row(const SoftmaxPart& keys, bool has_sink = false, float sink = 0) {
  const JoinedParts all =
      has_sink ? joined<Math>(keys, single_logit(sink)) : JoinedParts{keys, 1, 0};
  return {all.whole, keys.sum == 0 ? 0.0F : all.kept * Math::reciprocal(all.whole.sum)};
}

}  // namespace foveal::portable
