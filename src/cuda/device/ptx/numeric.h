// Conversions and approximate functions, for compute capability 8.0 and up.
#pragma once

#include "portable/convert.h"

namespace foveal::cuda {

using namespace portable;

inline constexpr u32 kFullWarp = 0xFFFFFFFFU;

FOVEAL_INLINE float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

FOVEAL_INLINE float fast_log2(float x) {
  float y;
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

FOVEAL_INLINE float fast_reciprocal(float x) {
  float y;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

/// Good to 11 bits.
FOVEAL_INLINE float fast_tanh(float x) {
  float y;
  asm("tanh.approx.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

/// Rounds two values to f16 or bf16; `low` goes to the lower address.
template <Scalar kType>
FOVEAL_INLINE u32 pack_pair(float low, float high) {
  static_assert(kType == Scalar::f16 || kType == Scalar::bf16);
  u32 pair;
  if constexpr (kType == Scalar::f16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

template <Scalar kType>
FOVEAL_INLINE float2 unpack_pair(u32 pair) {
  static_assert(kType == Scalar::f16 || kType == Scalar::bf16);
  float2 values;
  if constexpr (kType == Scalar::f16) {
    asm("{.reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
        : "=f"(values.x), "=f"(values.y)
        : "r"(pair));
  } else {
    values = {__uint_as_float(pair << 16U), __uint_as_float(pair & 0xFFFF0000U)};
  }
  return values;
}

}  // namespace foveal::cuda
