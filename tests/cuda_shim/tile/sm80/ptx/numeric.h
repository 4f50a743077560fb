#pragma once

#include "base/math.h"
#include "builtins.h"

namespace foveal::cuda {

using namespace portable;

inline constexpr u32 kFullWarp = 0xFFFFFFFFU;

inline float flushed(float x) { return fabsf(x) < 0x1p-126F ? copysignf(0, x) : x; }
inline float fast_exp2(float x) { return flushed(exp2f(x)); }
inline float fast_log2(float x) { return log2f(flushed(x)); }
inline float fast_reciprocal(float x) { return flushed(1 / flushed(x)); }

struct FastMath : PreciseMath {
  static float exp2(float x) { return fast_exp2(x); }
  static float log2(float x) { return fast_log2(x); }
  static float reciprocal(float x) { return fast_reciprocal(x); }
  /// As coarse as the hardware's may be.
  static float tanh(float x) { return float_of((bits_of(tanhf(x)) + 0x1000U) & 0xFFFFE000U); }
};

template <class T>
T pinned(T x) {
  return x;
}
inline void keep_order() {}
inline u32 masked_into(u32 base, u32 word, u32 mask) { return (word & mask) | base; }
inline const char* rows_on(const char* start, i32 rows, i32 pitch) {
  return start + i64{rows} * pitch;
}

template <Scalar kType>
u32 pack_pair(float low, float high) {
  u32 pair = 0;
  store(&pair, kType, 0, low);
  store(&pair, kType, 1, high);
  return pair;
}

template <Scalar kType>
float2 unpack_pair(u32 pair) {
  if constexpr (kType == Scalar::bf16) return {float_of(pair << 16U), float_of(pair >> 16U << 16U)};
  return {__builtin_bit_cast(_Float16, static_cast<u16>(pair)),
          __builtin_bit_cast(_Float16, static_cast<u16>(pair >> 16U))};
}

template <Scalar kType>
u32 subtract_pairs(u32 left, u32 right) {
  const float2 x = unpack_pair<kType>(left);
  const float2 y = unpack_pair<kType>(right);
  return pack_pair<kType>(x.x - y.x, x.y - y.y);
}

inline u32 multiply_f16_pairs(u32 left, u32 right) {
  const float2 x = unpack_pair<Scalar::f16>(left);
  const float2 y = unpack_pair<Scalar::f16>(right);
  return pack_pair<Scalar::f16>(x.x * y.x, x.y * y.y);
}

u32 pack_e4m3(float a, float b, float c, float d);

}  // namespace foveal::cuda
