// Conversions and approximate functions, for compute capability 8.0 and up.
#pragma once

#include "base/convert.h"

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

/// For the shared rules, where the inputs have 16 bits or fewer.
struct FastMath {
  FOVEAL_INLINE static float abs(float x) { return fabsf(x); }
  FOVEAL_INLINE static float max(float a, float b) { return fmaxf(a, b); }
  FOVEAL_INLINE static float exp2(float x) { return fast_exp2(x); }
  FOVEAL_INLINE static float log2(float x) { return fast_log2(x); }
  FOVEAL_INLINE static float reciprocal(float x) { return fast_reciprocal(x); }
  /// Good to 11 bits.
  FOVEAL_INLINE static float tanh(float x) {
    float y;
    asm("tanh.approx.f32 %0, %1;" : "=f"(y) : "f"(x));
    return y;
  }
};

/// The same value, computed by this point and not used before it, as far as the front end goes.
FOVEAL_INLINE float pinned(float x) {
  asm volatile("" : "+f"(x));
  return x;
}
FOVEAL_INLINE u32 pinned(u32 x) {
  asm volatile("" : "+r"(x));
  return x;
}

/// ptxas moves no arithmetic across this. It only counts an event for a profiler.
FOVEAL_INLINE void keep_order() { asm volatile("pmevent 0;"); }

/// One instruction, which the compiler would regroup into several of 64 bits.
FOVEAL_INLINE const char* rows_on(const char* start, i32 rows, i32 pitch) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(start) : "r"(rows), "r"(pitch));
  return start;
}

/// (word & mask) | base, which the compiler makes two instructions of if both are constants.
FOVEAL_INLINE u32 masked_into(u32 base, u32 word, u32 mask) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(word), "r"(mask), "r"(base));
  return result;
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

/// Rounds four values to e4m3, saturating; `a` goes to the lowest address. Needs capability 8.9.
FOVEAL_INLINE u32 pack_e4m3(float a, float b, float c, float d) {
  u32 packed;
  asm("{.reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;\n"
      "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3; mov.b32 %0, {low, high};}"
      : "=r"(packed)
      : "f"(a), "f"(b), "f"(c), "f"(d));
  return packed;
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

template <Scalar kType>
FOVEAL_INLINE u32 subtract_pairs(u32 left, u32 right) {
  u32 pair;
  if constexpr (kType == Scalar::f16) {
    asm("sub.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(left), "r"(right));
  } else {
    // Before Hopper, this is the only sum that bf16 has.
    constexpr u32 kMinusOnes = 0xBF80BF80;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(right), "r"(kMinusOnes), "r"(left));
  }
  return pair;
}

FOVEAL_INLINE u32 multiply_f16_pairs(u32 left, u32 right) {
  u32 pair;
  asm("mul.f16x2 %0, %1, %2;" : "=r"(pair) : "r"(left), "r"(right));
  return pair;
}

}  // namespace foveal::cuda
