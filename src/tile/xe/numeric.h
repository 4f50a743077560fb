// Conversions and functions that take a GPU an instruction or a few.
#pragma once

#include "tile/xe/vectors.h"

#ifdef __SYCL_DEVICE_ONLY__
// bfloat16's own constructor links a device library into the kernel, and with that the 2025.3
// runtime crashes under SYCL_CACHE_PERSISTENT=1.
extern __attribute__((sycl_device)) unsigned short __spirv_ConvertFToBF16INTEL(float) noexcept;
#endif

namespace foveal::oneapi::xe {

/// For the shared rules.
struct FastMath : PreciseMath {
  FOVEAL_INLINE static float exp2(float x) { return sycl::native::exp2(x); }
  FOVEAL_INLINE static float tanh(float x) {
    // The cap multiplies any error, so no native function serves here. Near zero the closed form
    // loses its digits, and the series needs few terms.
    const float square = x * x;
    const float series = x + x * square * (square * (2.0F / 15) - 1.0F / 3);
    const float closed = 1 - 2 / (PreciseMath::exp2(x * (2 * kLog2E)) + 1);
    return square < 1.0F / 64 ? series : closed;
  }
};

/// To f16 or bf16.
template <Scalar kType>
FOVEAL_INLINE u16 narrow(float value) {
  if constexpr (kType == Scalar::f16) return __builtin_bit_cast(u16, static_cast<_Float16>(value));
#ifdef __SYCL_DEVICE_ONLY__
  return __spirv_ConvertFToBF16INTEL(value);
#else
  return to_bf16(value);
#endif
}

template <Scalar kType, i32 kCount>
FOVEAL_INLINE Vector<u16, kCount> narrow(Vector<float, kCount> values) {
  Vector<u16, kCount> stored;
  FOVEAL_UNROLL
  for (i32 i = 0; i < kCount; ++i) stored[i] = narrow<kType>(values[i]);
  return stored;
}

/// From f16 or bf16.
FOVEAL_INLINE float widen(Scalar type, u16 stored) {
  return type == Scalar::f16 ? __builtin_bit_cast(_Float16, stored) : from_bf16(stored);
}

/// Of an array of f16, bf16 or f32.
FOVEAL_INLINE float load_element(const Array& array, i64 offset) {
  if (array.dtype == Scalar::f32) return *global_at<float>(address_of(array, offset, 4));
  return widen(array.dtype, *global_at<u16>(address_of(array, offset, 2)));
}

/// What widen_bytes() leaves to be multiplied by.
constexpr float widened_unit(Scalar type) { return type == Scalar::i8 ? 0x1p24F : 0x1p8F; }

/// Each word's bytes 0 and 2, or else its bytes 1 and 3, as two float16. Bits only move, since
/// arithmetic on half a word would double the cost. So small values come out subnormal, and the
/// self-check sees to it that DPAS keeps those.
template <Scalar kType, i32 kWords>
FOVEAL_INLINE Vector<u32, kWords> widen_bytes(Vector<u32, kWords> bytes, bool odd) {
  using Words = Vector<u32, kWords>;
  const Words signs = (odd ? bytes : bytes << 8U) & 0x80008000U;
  if constexpr (kType == Scalar::i8) {
    const Words negative = bytes >> 7U & 0x01010101U;
    const Words magnitudes = (bytes ^ negative * 0xFFU) + negative;
    return ((odd ? magnitudes >> 8U : magnitudes) & 0x00FF00FFU) | signs;
  } else {
    // e4m3's exponent goes to the low four bits of float16's. A NaN carries into the fifth.
    const Words magnitudes = bytes & 0x7F7F7F7FU;
    const Words fields = magnitudes | ((magnitudes + 0x01010101U) & 0x80808080U);
    return ((odd ? fields >> 1U : fields << 7U) & 0x7F807F80U) | signs;
  }
}

/// The power of two that takes a magnitude to [2^kTop, 2^(kTop + 1)), as far as a float can.
template <i32 kTop>
FOVEAL_INLINE float gain_to(float magnitude) {
  const auto exponent = static_cast<i32>(bits_of(magnitude) >> 23U);
  return float_of(clamped(254 + kTop - exponent, 1, 253) << 23U);
}

/// Of a gain from gain_to().
FOVEAL_INLINE float inverse_of_gain(float gain) { return float_of((254U << 23U) - bits_of(gain)); }

}  // namespace foveal::oneapi::xe
