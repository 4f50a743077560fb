// What becomes of a matmul's sums: alpha * sum + bias, and then + beta * c. It is in two halves,
// since a kernel's bias and c may arrive at different times. `T` is a float, or a vector of them.
#pragma once

#include "base/convert.h"
#include "ops/matmul/problem.h"

namespace foveal::portable {

struct Epilogue {
  /// Adding this changes no bit, not even a zero's sign.
  static constexpr float kNoBias = -0.0F;

  float alpha;
  float beta;

  FOVEAL_INLINE static Epilogue of(const MatmulProblem& p) { return {p.alpha, p.beta}; }

  template <class T, class Bias = float>
  [[nodiscard]] FOVEAL_INLINE T begin(T sum, Bias bias = kNoBias) const {
    return alpha * sum + bias;
  }
  template <class T>
  [[nodiscard]] FOVEAL_INLINE T add_c(T begun, T c) const {
    return beta * c + begun;
  }
};

/// Both halves, for one element of a matrix of the batch.
FOVEAL_INLINE float finished(const MatmulProblem& p, float sum, i32 outer, i32 inner, i32 row,
                             i32 column) {
  const auto element = [&](const Array& array) {
    return load(array, array.offset(outer, inner, row, column));
  };
  const Epilogue epilogue = Epilogue::of(p);
  const float begun = epilogue.begin(sum, p.bias ? element(p.bias) : Epilogue::kNoBias);
  return p.c ? epilogue.add_c(begun, element(p.c)) : begun;
}

}  // namespace foveal::portable
