// Conversions to and from the types that MFMA multiplies.
#pragma once

#include "tile/cdna/isa.h"

namespace foveal::hip {

using Halves = Vector<_Float16, 2>;

/// Rounds two values to f16 or bf16; `low` goes to the lower address.
template <Scalar kType>
FOVEAL_INLINE u32 pack_pair(float low, float high) {
  const Vector<float, 2> pair{low, high};
  if constexpr (kType == Scalar::f16) {
    return bits_as<u32>(__builtin_convertvector(pair, Halves));
  } else if constexpr (kGfx950) {
    return bits_as<u32>(__builtin_convertvector(pair, Vector<__bf16, 2>));
  } else {
    return low_halves(to_bf16(low), to_bf16(high));
  }
}

/// The same in a third of the instructions on gfx942, which has none for bf16. There ties round
/// away from zero, and a NaN may be lost.
template <Scalar kType>
FOVEAL_INLINE u32 pack_pair_quickly(float low, float high) {
  if constexpr (kType == Scalar::f16 || kGfx950) return pack_pair<kType>(low, high);
  return high_halves(bits_of(low) + 0x8000, bits_of(high) + 0x8000);
}

/// Bytes 0 and 1 of `word`, or 2 and 3, exactly.
template <Scalar kStored, bool kHigh>
FOVEAL_INLINE Halves halves_from(u32 word) {
  if constexpr (kStored == Scalar::i8) {
    // Below the byte 0x64, a byte b reads as 1024 + b.
    const u32 biased = pick_bytes(word ^ 0x80808080, 0x64, kHigh ? 0x04030402 : 0x04010400);
    return bits_as<Halves>(biased) - _Float16{1024 + 128};
  } else if constexpr (kStored == Scalar::e5m2) {
    return bits_as<Halves>(pick_bytes(word, 0, kHigh ? 0x030C020C : 0x010C000C));
  } else {
#ifdef __gfx950__
    return bits_as<Halves>(__builtin_amdgcn_cvt_scalef32_pk_f16_fp8(word, 1.0F, kHigh));
#else
    // gfx942's own fp8 is FNUZ: its instruction would halve each value, read -0 as NaN, and read
    // NaN as 240. So the bits move by hand.
    const u32 spread = pick_bytes(word, 0, kHigh ? 0x030C020C : 0x010C000C);
    const u32 magnitude = spread >> 1U & 0x3F803F80;
    const u32 nan = (magnitude + 0x00800080) & 0x40004000;  // Only all ones carries.
    return bits_as<Halves>(magnitude | nan | (spread & 0x80008000)) * _Float16{256};
#endif
  }
}

template <Scalar kStored, bool kHigh>
FOVEAL_INLINE Vector<float, 2> floats_from(u32 word) {
  if constexpr (kStored == Scalar::i8) {
    const auto bytes = bits_as<Vector<i8, 4>>(word);
    return {static_cast<float>(bytes[2 * kHigh]), static_cast<float>(bytes[2 * kHigh + 1])};
  } else {
    return __builtin_convertvector(halves_from<kStored, kHigh>(word), Vector<float, 2>);
  }
}

template <Scalar kType, Scalar kStored, bool kHigh>
FOVEAL_INLINE u32 widened_pair(u32 word) {
  if constexpr (kType == Scalar::f16) return bits_as<u32>(halves_from<kStored, kHigh>(word));
#ifdef __gfx950__
  if constexpr (kStored == Scalar::e4m3) {
    return bits_as<u32>(__builtin_amdgcn_cvt_scalef32_pk_bf16_fp8(word, 1.0F, kHigh));
  }
#endif
  const auto bits = bits_as<Words<2>>(floats_from<kStored, kHigh>(word));
  return high_halves(bits[0], bits[1]);
}

/// Every fp8 or int8 value is one of kType's.
template <Scalar kType, Scalar kStored, int kWords>
FOVEAL_INLINE auto widened(Words<kWords> stored) {
  if constexpr (kType == kStored) {
    return stored;
  } else {
    Words<kWords * bytes_of(kType)> wide;
    FOVEAL_UNROLL_ON_GPU
    for (int i = 0; i < kWords; ++i) {
      if constexpr (kType == Scalar::f32) {
        const auto low = bits_as<Words<2>>(floats_from<kStored, false>(stored[i]));
        const auto high = bits_as<Words<2>>(floats_from<kStored, true>(stored[i]));
        wide[4 * i] = low[0];
        wide[4 * i + 1] = low[1];
        wide[4 * i + 2] = high[0];
        wide[4 * i + 3] = high[1];
      } else {
        wide[2 * i] = widened_pair<kType, kStored, false>(stored[i]);
        wide[2 * i + 1] = widened_pair<kType, kStored, true>(stored[i]);
      }
    }
    return wide;
  }
}

}  // namespace foveal::hip
