// The exponential and tanh of vectors.
#pragma once

#include "tile/simd/vector.h"

namespace foveal::cpu {

/// Minimax fits of 2^f, from the highest power down, which are exact at 0. The fine ones err by
/// 9e-8 and the coarse one, for weights that become bf16, by 9e-5.
inline constexpr float kExp2AroundZero[] = {0.00132647273F, 0.00967151299F, 0.0555073358F,
                                            0.240222424F,   0.693147004F,   1};
inline constexpr float kExp2UpToOne[] = {0.00186714452F, 0.00901699972F, 0.055799935F,
                                         0.240164444F,   0.693151312F,   1};
inline constexpr float kCoarseExp2UpToOne[] = {0.077067585F, 0.227644402F, 0.69511692F, 1};

template <class V, i32 kCount, i32 kTerms>
FOVEAL_INLINE void evaluate(const float (&terms)[kTerms], const typename V::Floats (&x)[kCount],
                            typename V::Floats (&y)[kCount]) {
  FOVEAL_UNROLL for (i32 j = 0; j < kCount; ++j) y[j] = V::splat(terms[0]);
  FOVEAL_UNROLL for (i32 term = 1; term < kTerms; ++term) {
    FOVEAL_UNROLL for (i32 j = 0; j < kCount; ++j) y[j] = V::fma(x[j], y[j], V::splat(terms[term]));
  }
}

/// Each x becomes 2^(x * factor), for a positive factor and a product up to 127. -inf gives 0, and
/// NaN stays NaN. The work is one long chain, so a core is kept busy only by several side by side.
template <class V, bool kCoarse = false, i32 kCount>
FOVEAL_INLINE void exp2_each(typename V::Floats (&x)[kCount], float factor) {
  using Floats = typename V::Floats;
  Floats fraction[kCount];
  Floats y[kCount];
  if constexpr (requires { V::fraction(x[0]); }) {
    FOVEAL_UNROLL for (i32 j = 0; j < kCount; ++j) fraction[j] = V::fraction(x[j] *= factor);
    kCoarse ? evaluate<V>(kCoarseExp2UpToOne, fraction, y) : evaluate<V>(kExp2UpToOne, fraction, y);
    FOVEAL_UNROLL for (i32 j = 0; j < kCount; ++j) x[j] = V::scale_by_floor(y[j], x[j]);
  } else {
    // The anchor's last place is 1, so the sum's low bits are the nearest power's biased exponent.
    const Floats anchor = V::splat(12582912 + 127);
    FOVEAL_UNROLL for (i32 j = 0; j < kCount; ++j) {
      const Floats clamped = V::max(V::splat(-127 / factor), x[j]);
      x[j] = V::fma(clamped, V::splat(factor), anchor);
      fraction[j] = V::fma(clamped, V::splat(factor), anchor - x[j]);
    }
    evaluate<V>(kExp2AroundZero, fraction, y);
    FOVEAL_UNROLL for (i32 j = 0; j < kCount; ++j) {
      x[j] = y[j] * (Floats)((typename V::Words)x[j] << 23U);
    }
  }
}

template <class V, bool kCoarse = false>
FOVEAL_INLINE typename V::Floats exp2(typename V::Floats x, float factor) {
  typename V::Floats one[] = {x};
  exp2_each<V, kCoarse>(one, factor);
  return one[0];
}

template <class V>
FOVEAL_INLINE typename V::Floats tanh(typename V::Floats x) {
  // Near 0 the exponential form cancels; below 0.4 Taylor's series is good to 6e-8.
  const auto square = x * x;
  auto series = V::fma(square, V::splat(-1382.0F / 155925), V::splat(62.0F / 2835));
  series = V::fma(square, series, V::splat(-17.0F / 315));
  series = V::fma(square, series, V::splat(2.0F / 15));
  series = V::fma(square, series, V::splat(-1.0F / 3));
  const auto decay = exp2<V>(-magnitude<V>(x), 2 * portable::kLog2E);
  const auto far = (1.0F - decay) / (1.0F + decay);
  return square < 0.16F ? V::fma(square * x, series, x) : (x < 0.0F ? -far : far);
}

}  // namespace foveal::cpu
