// What the kernels ask of a vector type V, and the arithmetic built on it.
//
// V has kLanes and kRegisters; the compiler's vector types Floats, Ints, Words and Halves; and
// splat, fma, max (which gives its second argument if either is NaN), in_register, load<Scalar>,
// store_f16, sum_each (four vectors to four sums) and transpose. It may have load_first<Scalar>,
// and fraction with scale_by_floor, in place of the plain forms below.
#pragma once

#include "cpu/kernels/kernels.h"
#include "portable/convert.h"

#define FOVEAL_UNROLL _Pragma("GCC unroll 16")

namespace foveal::cpu {

using portable::ceil_div;
using portable::greater;
using portable::lesser;
using portable::round_up;
using portable::u16;
using portable::u32;

using Quad = float __attribute__((vector_size(16)));

inline constexpr float kMinusInfinity = -__builtin_inff();

template <class T>
FOVEAL_INLINE T read(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof(T));
  return value;
}

template <class T>
FOVEAL_INLINE void write(void* to, T value) {
  __builtin_memcpy(to, &value, sizeof(T));
}

/// `count` elements, fewer than a vector, and then zeros. Nothing past them is read.
template <class V, Scalar kType>
FOVEAL_INLINE typename V::Floats load_first(const char* from, i32 count) {
  if constexpr (requires { V::template load_first<kType>(from, count); }) {
    return V::template load_first<kType>(from, count);
  } else {
    constexpr i32 kBytes = portable::bytes_of(kType);
    char padded[V::kLanes * kBytes] = {};
    FOVEAL_UNROLL for (i32 lane = 0; lane < V::kLanes - 1; ++lane) {
      if (lane < count) __builtin_memcpy(padded + lane * kBytes, from + lane * kBytes, kBytes);
    }
    return V::template load<kType>(padded);
  }
}

inline constexpr float kE4m3OverF16 = 256;

/// From sign-extended e4m3 to the f16 of 1/256 its value. The carry out of a NaN's seven ones sets
/// the exponent's top bit; for any other value that bit is cleared.
template <class Halves>
FOVEAL_INLINE Halves e4m3_as_f16(Halves extended) {
  const Halves shifted = extended << 7U;
  return shifted ^ ((shifted + 0x80U) & 0x4000U);
}

template <class V>
FOVEAL_INLINE typename V::Ints lane_numbers() {
  typename V::Ints numbers{};
  FOVEAL_UNROLL for (i32 lane = 0; lane < V::kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

template <class V>
FOVEAL_INLINE typename V::Floats magnitude(typename V::Floats x) {
  return (typename V::Floats)((typename V::Words)x & ~portable::kSignBit);
}

template <class V>
FOVEAL_INLINE float largest_lane(typename V::Floats x) {
  const auto* bytes = reinterpret_cast<const char*>(&x);
  Quad quad = read<Quad>(bytes);
  FOVEAL_UNROLL for (i32 part = 1; part < V::kLanes / 4; ++part) {
    const Quad next = read<Quad>(bytes + part * sizeof(Quad));
    quad = quad > next ? quad : next;
  }
  return greater(greater(quad[0], quad[1]), greater(quad[2], quad[3]));
}

/// 2^f on [0, 1], exact at 0. These minimax fits err by 9e-8, or by 9e-5 if coarse.
template <class V, bool kCoarse>
FOVEAL_INLINE typename V::Floats exp2_of_fraction(typename V::Floats f) {
  typename V::Floats p;
  if constexpr (kCoarse) {
    p = V::fma(f, V::splat(0.077067585F), V::splat(0.227644402F));
    p = V::fma(f, p, V::splat(0.69511692F));
  } else {
    p = V::fma(f, V::splat(0.00186714452F), V::splat(0.00901699972F));
    p = V::fma(f, p, V::splat(0.055799935F));
    p = V::fma(f, p, V::splat(0.240164444F));
    p = V::fma(f, p, V::splat(0.693151312F));
  }
  return V::fma(f, p, V::splat(1));
}

/// 2^x for x up to 127. -inf gives 0, and NaN stays NaN.
template <class V, bool kCoarse = false>
FOVEAL_INLINE typename V::Floats exp2(typename V::Floats x) {
  if constexpr (requires { V::fraction(x); }) {
    return V::scale_by_floor(exp2_of_fraction<V, kCoarse>(V::fraction(x)), x);
  } else {
    // The anchor's last place is 1, so the sum's low bits are the biased exponent of floor(x).
    constexpr float kAnchor = 12582912 + 127;
    x = V::max(V::splat(-127), x);
    const auto shifted = (x - 0.49999997F) + kAnchor;
    const auto power = (typename V::Floats)((typename V::Words)shifted << 23U);
    return exp2_of_fraction<V, kCoarse>(x - (shifted - kAnchor)) * power;
  }
}

template <class V>
FOVEAL_INLINE typename V::Floats tanh(typename V::Floats x) {
  // Near 0 the exponential form cancels; below 0.4 Taylor's series is good to 6e-8.
  const auto square = x * x;
  auto series = V::fma(square, V::splat(-1382.0F / 155925), V::splat(62.0F / 2835));
  series = V::fma(square, series, V::splat(-17.0F / 315));
  series = V::fma(square, series, V::splat(2.0F / 15));
  series = V::fma(square, series, V::splat(-1.0F / 3));
  const auto decay = exp2<V>(magnitude<V>(x) * (-2 * portable::kLog2E));
  const auto far = (1.0F - decay) / (1.0F + decay);
  return square < 0.16F ? V::fma(square * x, series, x) : (x < 0.0F ? -far : far);
}

/// Calls visit.operator()<type>() for a type that the vector types can load.
template <class Visit>
FOVEAL_INLINE void with_type(Scalar type, const Visit& visit) {
  switch (type) {
    case Scalar::f16:
      return visit.template operator()<Scalar::f16>();
    case Scalar::bf16:
      return visit.template operator()<Scalar::bf16>();
    case Scalar::e4m3:
      return visit.template operator()<Scalar::e4m3>();
    case Scalar::i8:
      return visit.template operator()<Scalar::i8>();
    default:
      return visit.template operator()<Scalar::f32>();
  }
}

}  // namespace foveal::cpu
