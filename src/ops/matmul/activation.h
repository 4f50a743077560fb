// The functions that may follow a matmul's epilogue. `T` is a float, or a vector of them, and
// `Math` is as in base/math.h.
#pragma once

#include "ops/matmul/problem.h"

namespace foveal::portable {

template <class Math>
struct Activations {
  /// Under swiglu this is the gate's half; the result is that times the other half.
  template <class T>
  FOVEAL_INLINE static T apply(Activation activation, T x) {
    switch (activation) {
      case Activation::none:
        return x;
      case Activation::relu:
        return x < 0.0F ? T{} : x;
      case Activation::gelu:
        return x * normal_cdf(x);
      case Activation::gelu_tanh:
        // (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel below zero.
        return x * sigmoid(x * (1.5957691216F + 0.0713548163F * x * x));
      default:
        return x * sigmoid(x);
    }
  }

 private:
  template <class T>
  FOVEAL_INLINE static T sigmoid(T x) {
    const T decay = Math::exp2(-kLog2E * Math::abs(x));
    const T upper = Math::reciprocal(1.0F + decay);
    return x < 0.0F ? decay * upper : upper;
  }

  /// The tail over exp(-x^2 / 2) is a minimax polynomial in t, with a relative error of 2e-7.
  template <class T>
  FOVEAL_INLINE static T normal_cdf(T x) {
    const T t = Math::reciprocal(1.0F + 0.3125F * Math::abs(x));
    T ratio = (0.0350810321F * t - 0.134726163F) * t + 0.138410701F;
    ratio = ((ratio * t - 0.00263509753F) * t + 0.104345978F) * t + 0.11001168F;
    ratio = ((ratio * t + 0.124845625F) * t + 0.124666342F) * t;
    const T tail = ratio * Math::exp2(-0.5F * kLog2E * x * x);
    return x < 0.0F ? tail : 1.0F - tail;
  }
};

}  // namespace foveal::portable
