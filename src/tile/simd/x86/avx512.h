// The AVX-512 vector type. Each file that uses it derives a private type from it.
#pragma once

#include <immintrin.h>

#include "tile/simd/vector.h"

namespace foveal::cpu {

struct Avx512Vectors {
  static constexpr i32 kLanes = 16;
  static constexpr i32 kRegisters = 32;
  static constexpr i32 kTileRows = 8;
  static constexpr i32 kTileVectors = 3;

  using Floats = float __attribute__((vector_size(64)));
  using Ints = i32 __attribute__((vector_size(64)));
  using Words = u32 __attribute__((vector_size(64)));
  using Halves = u16 __attribute__((vector_size(32)));
  using Shorts = u16 __attribute__((vector_size(64)));
  using SignedShorts = short __attribute__((vector_size(64)));
  using Bytes = unsigned char __attribute__((vector_size(64)));

  FOVEAL_INLINE static Floats splat(float x) { return _mm512_set1_ps(x); }
  FOVEAL_INLINE static Floats max(Floats a, Floats b) { return _mm512_max_ps(a, b); }
  FOVEAL_INLINE static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

  /// Keeps the compiler from loading `x` again for each use.
  FOVEAL_INLINE static Floats in_register(Floats x) {
    asm("" : "+v"(x));
    return x;
  }

  /// x - floor(x), and 0 for an infinity.
  FOVEAL_INLINE static Floats fraction(Floats x) {
    return _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
  }
  /// x * 2^floor(exponent)
  FOVEAL_INLINE static Floats scale_by_floor(Floats x, Floats exponent) {
    return _mm512_scalef_ps(x, exponent);
  }

  template <Scalar kType>
  FOVEAL_INLINE static Floats load(const char* from) {
    if constexpr (kType == Scalar::f32) {
      return read<Floats>(from);
    } else if constexpr (portable::bytes_of(kType) == 2) {
      return widen_halves<kType>(read<__m256i>(from));
    } else {
      return widen_bytes<kType>(read<__m128i>(from));
    }
  }

  template <Scalar kType>
  FOVEAL_INLINE static Floats load_first(const char* from, i32 count) {
    const auto lanes = static_cast<__mmask16>((1U << count) - 1);
    if constexpr (kType == Scalar::f32) {
      return _mm512_maskz_loadu_ps(lanes, from);
    } else if constexpr (portable::bytes_of(kType) == 2) {
      return widen_halves<kType>(_mm256_maskz_loadu_epi16(lanes, from));
    } else {
      return widen_bytes<kType>(_mm_maskz_loadu_epi8(lanes, from));
    }
  }

  template <i32 kCount>
  FOVEAL_INLINE static void add_pair_products(Ints a, const Ints (&b)[kCount], Ints (&c)[kCount]) {
    FOVEAL_UNROLL for (i32 at = 0; at < kCount; ++at) {
      const auto products = (Ints)_mm512_madd_epi16((__m512i)a, (__m512i)b[at]);
      c[at] = (Ints)in_register((Floats)(c[at] + products));
    }
  }
  FOVEAL_INLINE static Shorts load_bytes(const char* from) {
    return (Shorts)_mm512_cvtepi8_epi16(read<__m256i>(from));
  }
  FOVEAL_INLINE static Shorts low_bytes_times_128(Bytes x) {
    return (Shorts)_mm512_maddubs_epi16(_mm512_set1_epi16(128), (__m512i)x);
  }

  FOVEAL_INLINE static void store_f16(char* to, Floats x) {
    write(to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
  }

  FOVEAL_INLINE static Quad sum_each(Floats a, Floats b, Floats c, Floats d) {
    const Floats ab = _mm512_unpacklo_ps(a, b) + _mm512_unpackhi_ps(a, b);
    const Floats cd = _mm512_unpacklo_ps(c, d) + _mm512_unpackhi_ps(c, d);
    const Floats all = _mm512_shuffle_ps(ab, cd, 0x44) + _mm512_shuffle_ps(ab, cd, 0xEE);
    const __m256 half = _mm512_castps512_ps256(all) + _mm512_extractf32x8_ps(all, 1);
    return _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1);
  }

  /// The loads move the 4 x 4 squares, and shuffles transpose each.
  template <class RowAt, class Put>
  FOVEAL_INLINE static void transpose(const RowAt& row_at, const Put& put) {
    FOVEAL_UNROLL for (i32 at = 0; at < kLanes; at += 4) {
      Floats x[4];
      FOVEAL_UNROLL for (i32 r = 0; r < 4; ++r) {
        x[r] = _mm512_castps128_ps512(_mm_loadu_ps(row_at(r) + at));
        x[r] = _mm512_insertf32x4(x[r], _mm_loadu_ps(row_at(r + 4) + at), 1);
        x[r] = _mm512_insertf32x4(x[r], _mm_loadu_ps(row_at(r + 8) + at), 2);
        x[r] = _mm512_insertf32x4(x[r], _mm_loadu_ps(row_at(r + 12) + at), 3);
      }
      const Floats low[2] = {_mm512_unpacklo_ps(x[0], x[1]), _mm512_unpacklo_ps(x[2], x[3])};
      const Floats high[2] = {_mm512_unpackhi_ps(x[0], x[1]), _mm512_unpackhi_ps(x[2], x[3])};
      put(at, _mm512_shuffle_ps(low[0], low[1], 0x44));
      put(at + 1, _mm512_shuffle_ps(low[0], low[1], 0xEE));
      put(at + 2, _mm512_shuffle_ps(high[0], high[1], 0x44));
      put(at + 3, _mm512_shuffle_ps(high[0], high[1], 0xEE));
    }
  }

 private:
  template <Scalar kType>
  FOVEAL_INLINE static Floats widen_halves(__m256i stored) {
    if constexpr (kType == Scalar::f16) return _mm512_cvtph_ps(stored);
    // One permutation, where widening and shifting would take two of the FMA units' turns.
    const Words places = Words{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} << 16U;
    return (Floats)_mm512_maskz_permutexvar_epi16(0xAAAAAAAA, (__m512i)places,
                                                  _mm512_castsi256_si512(stored));
  }

  template <Scalar kType>
  FOVEAL_INLINE static Floats widen_bytes(__m128i stored) {
    if constexpr (kType == Scalar::i8) return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(stored));
    const auto extended = (Halves)_mm256_cvtepi8_epi16(stored);
    if constexpr (kType == Scalar::e5m2) return _mm512_cvtph_ps((__m256i)(extended << 8U));
    return _mm512_cvtph_ps((__m256i)e4m3_as_f16(extended)) * kE4m3OverF16;
  }
};

}  // namespace foveal::cpu
