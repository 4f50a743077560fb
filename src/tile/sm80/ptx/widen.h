// Exact conversions of four fp8 or int8 values to 16 bits, for compute capability 8.0 and up.
#pragma once

#include "tile/sm80/ptx/numeric.h"

namespace foveal::cuda {

/// Two registers of two values each.
struct WidePairs {
  u32 first;
  u32 second;
};

/// From bytes 0 and 2 of `spread`; its other bytes are zero.
FOVEAL_INLINE u32 widen_e4m3_by_bits(u32 spread) {
  constexpr u32 kBiasGap = 0x5C005C00;  // 256, twice.
  const u32 magnitude = (spread & 0x007F007F) << 7U;
  // Only NaN, which is all ones, carries into the exponent's top bit.
  const u32 nan = (magnitude + 0x00800080) & 0x40004000;
  const u32 bits = magnitude | nan | ((spread << 8U) & 0x80008000);
  return multiply_f16_pairs(bits, kBiasGap);
}

/// The pairs are bytes (0, 1) and (2, 3); or, if kInterleaved, (0, 2) and (1, 3).
template <Scalar kType, bool kInterleaved = false>
FOVEAL_INLINE WidePairs widen(u32 bytes) {
  // These set two of the bytes apart, each below a byte of __byte_perm's second argument.
  constexpr u32 kFirst = kInterleaved ? 0x4240 : 0x4140;
  constexpr u32 kSecond = kInterleaved ? 0x4341 : 0x4342;
  WidePairs pairs;
  if constexpr (kType == Scalar::i8) {
    // Below the byte 0x64, a byte b reads as the f16 value 1024 + b.
    constexpr u32 kOffset = 0x64806480;  // 1024 + 128, twice.
    const u32 biased = bytes ^ 0x80808080;
    pairs = {subtract_pairs<Scalar::f16>(__byte_perm(biased, 0x64, kFirst), kOffset),
             subtract_pairs<Scalar::f16>(__byte_perm(biased, 0x64, kSecond), kOffset)};
  } else if constexpr (kType == Scalar::e5m2) {
    pairs = {__byte_perm(bytes, 0, kInterleaved ? 0x2404 : 0x1404),
             __byte_perm(bytes, 0, kInterleaved ? 0x3414 : 0x3424)};
  } else {
    static_assert(kType == Scalar::e4m3);
#if __CUDA_ARCH__ >= 890
    asm("{.reg .b16 a, b; mov.b32 {a, b}, %2;"
        " cvt.rn.f16x2.e4m3x2 %0, a; cvt.rn.f16x2.e4m3x2 %1, b;}"
        : "=r"(pairs.first), "=r"(pairs.second)
        : "r"(kInterleaved ? __byte_perm(bytes, 0, 0x3120) : bytes));
#else
    pairs = {widen_e4m3_by_bits(__byte_perm(bytes, 0, kFirst)),
             widen_e4m3_by_bits(__byte_perm(bytes, 0, kSecond))};
#endif
  }
  return pairs;
}

/// The pairs are bytes (0, 1) and (2, 3).
template <Scalar kType>
FOVEAL_INLINE WidePairs widen_to_bf16(u32 bytes) {
  if constexpr (kType == Scalar::i8) {
    // Over these bits, the low seven read as 128 more than they are, and the sign as 128 or 256.
    const auto of = [](u32 spread) {
      constexpr u32 k128 = 0x43004300;
      return subtract_pairs<Scalar::bf16>(masked_into(k128, spread, 0x007F007F),
                                          masked_into(k128, spread, 0x00800080));
    };
    return {of(__byte_perm(bytes, 0, 0x4140)), of(__byte_perm(bytes, 0, 0x4342))};
  } else {
    const auto of = [](u32 halves) {
      const float2 values = unpack_pair<Scalar::f16>(halves);
      return __byte_perm(bits_of(values.x), bits_of(values.y), 0x7632);
    };
    const WidePairs halves = widen<kType>(bytes);
    return {of(halves.first), of(halves.second)};
  }
}

/// Eight stored values, each times the scale and then rounded.
template <Scalar kFrom, Scalar kTo>
FOVEAL_INLINE uint4 widen_scaled(u32 low, u32 high, float scale) {
  const auto scaled = [&](u32 pair) {
    const float2 values = unpack_pair<Scalar::f16>(pair);
    return pack_pair<kTo>(values.x * scale, values.y * scale);
  };
  const WidePairs a = widen<kFrom>(low);
  const WidePairs b = widen<kFrom>(high);
  return {scaled(a.first), scaled(a.second), scaled(b.first), scaled(b.second)};
}

/// f16 has no room for most scales. So 8-bit rows are widened with their scales over this unit: a
/// power of two that leaves the warp's largest scale below 128 (1 for e5m2), and so the largest
/// value below 2^16.
template <Scalar kStored>
FOVEAL_INLINE float widening_unit(float lane_peak) {
  const u32 exponent = __reduce_max_sync(kFullWarp, bits_of(lane_peak)) >> 23U;
  if constexpr (kStored == Scalar::e5m2) return float_of((lesser(exponent, 251U) + 1) << 23U);
  return float_of((clamped(exponent, 7U, 254U) - 6) << 23U);
}

}  // namespace foveal::cuda
