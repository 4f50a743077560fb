// What the kernels ask of a vector type V, and the arithmetic built on it.
//
// V has kLanes and kRegisters; the compiler's vector types Floats, Ints, Words and Halves; and
// splat, fma, max (which gives its second argument if either is NaN), in_register, load<Scalar>,
// store_f16, sum_each (four vectors to four sums) and transpose. It may have load_first<Scalar>,
// and fraction with scale_by_floor, in place of the plain forms here and in exponential.h.
//
// If it can multiply 16-bit integers, it has Shorts, SignedShorts and Bytes, as wide as Floats;
// add_pair_products(a, b, c), which adds both of a lane's products of a and b[i] to c[i]; and
// load_bytes and low_bytes_times_128, which extend signs.
//
// transpose(row_at, put) reads a square whose rows start at row_at(index), and gives each column to
// put(index, vector).
#pragma once

#include "base/convert.h"
#include "tile/simd/kernels.h"

#define FOVEAL_UNROLL _Pragma("GCC unroll 32")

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
    case Scalar::e5m2:
      return visit.template operator()<Scalar::e5m2>();
    case Scalar::i8:
      return visit.template operator()<Scalar::i8>();
    default:
      return visit.template operator()<Scalar::f32>();
  }
}

}  // namespace foveal::cpu
