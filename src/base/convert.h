// Scalar conversions between float and the stored types. All round to nearest, ties to even.
#pragma once

#include "base/arrays.h"

namespace foveal::portable {

#ifdef __CUDACC__
FOVEAL_INLINE u32 bits_of(float value) { return __float_as_uint(value); }
FOVEAL_INLINE float float_of(u32 bits) { return __uint_as_float(bits); }
#else
FOVEAL_INLINE u32 bits_of(float value) { return __builtin_bit_cast(u32, value); }
FOVEAL_INLINE float float_of(u32 bits) { return __builtin_bit_cast(float, bits); }
#endif

inline constexpr u32 kSignBit = 0x80000000U;
inline constexpr u32 kInfinityBits = 0x7F800000U;
inline constexpr u32 kNanBits = 0x7FC00000U;
inline constexpr float kLargestE4m3 = 448;
inline constexpr float kLargestE5m2 = 57344;
inline constexpr float kLargestI8 = 127;

FOVEAL_INLINE constexpr float largest_quantised(Scalar type) {
  return type == Scalar::i8 ? kLargestI8 : type == Scalar::e5m2 ? kLargestE5m2 : kLargestE4m3;
}

FOVEAL_INLINE float infinity() { return float_of(kInfinityBits); }

/// A finite magnitude of a narrow format with that many mantissa bits and that exponent bias.
template <u32 kMantissa, u32 kBias>
FOVEAL_INLINE float widen_magnitude(u32 narrow) {
  if (narrow >> kMantissa == 0) {
    return static_cast<float>(narrow) * float_of((128 - kBias - kMantissa) << 23U);
  }
  return float_of((narrow << (23 - kMantissa)) + ((127 - kBias) << 23U));
}

/// The reverse, from the bits of a non-negative float that is in the narrow format's range.
template <u32 kMantissa, u32 kBias>
FOVEAL_INLINE u32 narrow_magnitude(u32 wide) {
  constexpr u32 kDropped = 23 - kMantissa;
  if (wide < (128 - kBias) << 23U) {
    // Adding a number whose last place is the smallest subnormal makes the hardware round.
    constexpr u32 kAnchor = (128 - kBias + kDropped) << 23U;
    return bits_of(float_of(wide) + float_of(kAnchor)) - kAnchor;
  }
  const u32 nudge = (1U << (kDropped - 1)) - 1 + ((wide >> kDropped) & 1U);
  return (wide + nudge - ((127 - kBias) << 23U)) >> kDropped;
}

FOVEAL_INLINE float from_f16(u16 stored) {
#ifdef __CUDACC__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(stored));
  return value;
#elif defined(__HIP__)
  return __builtin_bit_cast(_Float16, stored);
#else
  const u32 magnitude = stored & 0x7FFFU;
  const u32 wide = magnitude >= 0x7C00U ? kInfinityBits | magnitude << 13U
                                        : bits_of(widen_magnitude<10, 15>(magnitude));
  return float_of(wide | (stored & 0x8000U) << 16U);
#endif
}

/// Overflows to infinity.
FOVEAL_INLINE u16 to_f16(float value) {
#ifdef __CUDACC__
  u16 stored;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(stored) : "f"(value));
  return stored;
#elif defined(__HIP__)
  return __builtin_bit_cast(u16, static_cast<_Float16>(value));
#else
  const u32 wide = bits_of(value) & ~kSignBit;
  const u32 magnitude =
      wide > kInfinityBits ? 0x7E00U : narrow_magnitude<10, 15>(lesser(wide, bits_of(65536.0F)));
  return static_cast<u16>(magnitude | (bits_of(value) & kSignBit) >> 16U);
#endif
}

FOVEAL_INLINE float from_bf16(u16 stored) { return float_of(static_cast<u32>(stored) << 16U); }

/// Overflows to infinity.
FOVEAL_INLINE u16 to_bf16(float value) {
#ifdef __CUDACC__
  u16 stored;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(stored) : "f"(value));
  return stored;
#elif defined(__AMDGCN__) && defined(__gfx950__)
  return __builtin_bit_cast(u16, static_cast<__bf16>(value));
#else
  const u32 bits = bits_of(value);
  if ((bits & ~kSignBit) > kInfinityBits) return static_cast<u16>((bits | kNanBits) >> 16U);
  return static_cast<u16>((bits + 0x7FFFU + ((bits >> 16U) & 1U)) >> 16U);
#endif
}

FOVEAL_INLINE float from_e4m3(u8 stored) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(static_cast<u16>(stored)));
  return from_f16(static_cast<u16>(pair));
#else
  const u32 magnitude = stored & 0x7FU;
  const u32 wide = magnitude == 0x7FU ? kNanBits : bits_of(widen_magnitude<3, 7>(magnitude));
  return float_of(wide | (stored & 0x80U) << 24U);
#endif
}

/// Saturates at 448, infinities too. NaN stays NaN.
FOVEAL_INLINE u8 to_e4m3(float value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(value));
  return static_cast<u8>(pair);
#else
  const u32 wide = bits_of(value) & ~kSignBit;
  const u32 magnitude =
      wide > kInfinityBits ? 0x7FU : narrow_magnitude<3, 7>(lesser(wide, bits_of(kLargestE4m3)));
  return static_cast<u8>(magnitude | (bits_of(value) & kSignBit) >> 24U);
#endif
}

/// e5m2 is the upper byte of an f16.
FOVEAL_INLINE float from_e5m2(u8 stored) { return from_f16(static_cast<u16>(stored << 8U)); }

/// Saturates at 57,344, infinities too. NaN stays NaN.
FOVEAL_INLINE u8 to_e5m2(float value) {
  const u32 wide = bits_of(value) & ~kSignBit;
  const u32 magnitude =
      wide > kInfinityBits ? 0x7FU : narrow_magnitude<2, 15>(lesser(wide, bits_of(kLargestE5m2)));
  return static_cast<u8>(magnitude | (bits_of(value) & kSignBit) >> 24U);
}

/// Saturates at -128 and 127. NaN becomes 0.
FOVEAL_INLINE i8 to_i8(float value) {
  if ((bits_of(value) & ~kSignBit) > kInfinityBits) return 0;
  constexpr float kAnchor = 12582912;  // 1.5 x 2^23: its last place is 1.
  const float shifted = clamped(value, -128.0F, 127.0F) + kAnchor;
  return static_cast<i8>(bits_of(shifted) - bits_of(kAnchor));
}

/// Element `index` of an array of T. A GPU needs it naturally aligned; the host does not.
template <class T>
FOVEAL_INLINE T read_element(const void* data, i64 index) {
#if defined(__CUDACC__) || defined(__HIP__) || defined(__SYCL_DEVICE_ONLY__)
  return static_cast<const T*>(data)[index];
#else
  T value;
  __builtin_memcpy(&value, static_cast<const char*>(data) + index * i64{sizeof(T)}, sizeof(T));
  return value;
#endif
}

template <class T>
FOVEAL_INLINE void write_element(void* data, i64 index, T value) {
#if defined(__CUDACC__) || defined(__HIP__) || defined(__SYCL_DEVICE_ONLY__)
  static_cast<T*>(data)[index] = value;
#else
  __builtin_memcpy(static_cast<char*>(data) + index * i64{sizeof(T)}, &value, sizeof(T));
#endif
}

/// `type` is f16, bf16, f32, quantised or boolean (which gives 0 or 1).
FOVEAL_INLINE float load(const void* data, Scalar type, i64 index) {
  switch (type) {
    case Scalar::f16:
      return from_f16(read_element<u16>(data, index));
    case Scalar::bf16:
      return from_bf16(read_element<u16>(data, index));
    case Scalar::e4m3:
      return from_e4m3(read_element<u8>(data, index));
    case Scalar::e5m2:
      return from_e5m2(read_element<u8>(data, index));
    case Scalar::i8:
      return static_cast<float>(read_element<i8>(data, index));
    case Scalar::boolean:
      return read_element<u8>(data, index) != 0 ? 1.0F : 0.0F;
    default:
      return read_element<float>(data, index);
  }
}

/// `type` is f16, bf16, f32 or quantised.
FOVEAL_INLINE void store(void* data, Scalar type, i64 index, float value) {
  switch (type) {
    case Scalar::f16:
      return write_element(data, index, to_f16(value));
    case Scalar::bf16:
      return write_element(data, index, to_bf16(value));
    case Scalar::e4m3:
      return write_element(data, index, to_e4m3(value));
    case Scalar::e5m2:
      return write_element(data, index, to_e5m2(value));
    case Scalar::i8:
      return write_element(data, index, to_i8(value));
    default:
      return write_element(data, index, value);
  }
}

FOVEAL_INLINE float load(const Array& array, i64 index) {
  return load(array.data, array.dtype, index);
}

/// For a kernel that is built for the array's `type`, which is none if the array is absent.
FOVEAL_INLINE float load_or(const Array& array, Scalar type, i64 index, float absent) {
  return type != Scalar::none ? load(array.data, type, index) : absent;
}

FOVEAL_INLINE void store(const Array& array, i64 index, float value) {
  store(array.data, array.dtype, index, value);
}

}  // namespace foveal::portable
