// A matmul's activation, on vectors.
#pragma once

#include "ops/matmul/activation.h"
#include "tile/simd/exponential.h"

namespace foveal::cpu {

template <class V>
struct ActivationMath {
  using Floats = typename V::Floats;
  FOVEAL_INLINE static Floats abs(Floats x) { return magnitude<V>(x); }
  FOVEAL_INLINE static Floats exp2(Floats x) { return cpu::exp2<V>(x, 1); }
  FOVEAL_INLINE static Floats reciprocal(Floats x) { return 1.0F / x; }
};

template <class V>
void activate(portable::Activation activation, float* values, const float* factors, i32 length) {
  using Floats = typename V::Floats;
  for (i32 at = 0; at < length; at += V::kLanes) {
    const Floats x =
        portable::Activations<ActivationMath<V>>::apply(activation, read<Floats>(values + at));
    write(values + at, factors != nullptr ? x * read<Floats>(factors + at) : x);
  }
}

}  // namespace foveal::cpu
