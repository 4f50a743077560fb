// The kernels for AVX2 with FMA and F16C.
#include <immintrin.h>

#include "tile/simd/table.h"

namespace foveal::cpu {
namespace {

struct Avx2 {
  static constexpr i32 kLanes = 8;
  static constexpr i32 kRegisters = 16;
  static constexpr i32 kTileRows = 4;
  static constexpr i32 kTileVectors = 3;
  static constexpr i32 kTurnDepth = 0;

  using Floats = float __attribute__((vector_size(32)));
  using Ints = i32 __attribute__((vector_size(32)));
  using Words = u32 __attribute__((vector_size(32)));
  using Halves = u16 __attribute__((vector_size(16)));
  using Shorts = u16 __attribute__((vector_size(32)));
  using SignedShorts = short __attribute__((vector_size(32)));
  using Bytes = unsigned char __attribute__((vector_size(32)));

  FOVEAL_INLINE static Floats splat(float x) { return _mm256_set1_ps(x); }
  FOVEAL_INLINE static Floats max(Floats a, Floats b) { return _mm256_max_ps(a, b); }
  FOVEAL_INLINE static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
  /// In assembly, or GCC mixes the unrolled steps of a product and runs out of registers.
  FOVEAL_INLINE static Floats add_word_product(Floats a, Floats b, Floats c) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+x"(c) : "x"(a), "x"(b));
    return c;
  }

  /// Keeps the compiler from loading `x` again for each use.
  FOVEAL_INLINE static Floats in_register(Floats x) {
    asm("" : "+x"(x));
    return x;
  }

  template <Scalar kType>
  FOVEAL_INLINE static Floats load(const char* from) {
    if constexpr (kType == Scalar::f32) {
      return read<Floats>(from);
    } else if constexpr (kType == Scalar::f16) {
      return _mm256_cvtph_ps(read<__m128i>(from));
    } else if constexpr (kType == Scalar::bf16) {
      // One shuffle of a broadcast load, where widening and shifting would take two operations.
      const Words order{0x01008080, 0x03028080, 0x05048080, 0x07068080,
                        0x09088080, 0x0B0A8080, 0x0D0C8080, 0x0F0E8080};
      const __m256i twice = _mm256_broadcastsi128_si256(read<__m128i>(from));
      return (Floats)_mm256_shuffle_epi8(twice, (__m256i)order);
    } else if constexpr (kType == Scalar::i8) {
      return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadu_si64(from)));
    } else if constexpr (kType == Scalar::e5m2) {
      return _mm256_cvtph_ps(_mm_unpacklo_epi8(_mm_setzero_si128(), _mm_loadu_si64(from)));
    } else {
      const auto extended = (Halves)_mm_cvtepi8_epi16(_mm_loadu_si64(from));
      return _mm256_cvtph_ps((__m128i)e4m3_as_f16(extended)) * kE4m3OverF16;
    }
  }

  /// In assembly, or GCC regroups the sums and runs out of registers. On Zen 3, taking two at a
  /// time leaves fewer of the additions in the multipliers' way.
  template <i32 kCount>
  FOVEAL_INLINE static void add_pair_products(Ints a, const Ints (&b)[kCount], Ints (&c)[kCount]) {
    static_assert(kCount % 2 == 0);
    FOVEAL_UNROLL for (i32 at = 0; at < kCount; at += 2) {
      Ints products[2];
      asm volatile(
          "vpmaddwd %5, %4, %2\n\tvpmaddwd %6, %4, %3\n\tvpaddd %2, %0, %0\n\tvpaddd %3, %1, %1"
          : "+x"(c[at]), "+x"(c[at + 1]), "=&x"(products[0]), "=x"(products[1])
          : "x"(a), "x"(b[at]), "x"(b[at + 1]));
    }
  }
  FOVEAL_INLINE static Shorts load_bytes(const char* from) {
    return (Shorts)_mm256_cvtepi8_epi16(read<__m128i>(from));
  }
  FOVEAL_INLINE static Shorts low_bytes_times_128(Bytes x) {
    return (Shorts)_mm256_maddubs_epi16(_mm256_set1_epi16(128), (__m256i)x);
  }

  FOVEAL_INLINE static void store_f16(char* to, Floats x) {
    write(to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
  }

  FOVEAL_INLINE static Quad sum_each(Floats a, Floats b, Floats c, Floats d) {
    const Floats ab = _mm256_unpacklo_ps(a, b) + _mm256_unpackhi_ps(a, b);
    const Floats cd = _mm256_unpacklo_ps(c, d) + _mm256_unpackhi_ps(c, d);
    const Floats all = _mm256_shuffle_ps(ab, cd, 0x44) + _mm256_shuffle_ps(ab, cd, 0xEE);
    return _mm256_castps256_ps128(all) + _mm256_extractf128_ps(all, 1);
  }

  /// The loads move the 4 x 4 squares, and shuffles transpose each.
  template <class RowAt, class Put>
  FOVEAL_INLINE static void transpose(const RowAt& row_at, const Put& put) {
    FOVEAL_UNROLL for (i32 at = 0; at < kLanes; at += 4) {
      Floats x[4];
      FOVEAL_UNROLL for (i32 r = 0; r < 4; ++r) {
        x[r] = _mm256_loadu2_m128(row_at(r + 4) + at, row_at(r) + at);
      }
      const Floats low[2] = {_mm256_unpacklo_ps(x[0], x[1]), _mm256_unpacklo_ps(x[2], x[3])};
      const Floats high[2] = {_mm256_unpackhi_ps(x[0], x[1]), _mm256_unpackhi_ps(x[2], x[3])};
      put(at, _mm256_shuffle_ps(low[0], low[1], 0x44));
      put(at + 1, _mm256_shuffle_ps(low[0], low[1], 0xEE));
      put(at + 2, _mm256_shuffle_ps(high[0], high[1], 0x44));
      put(at + 3, _mm256_shuffle_ps(high[0], high[1], 0xEE));
    }
  }
};

}  // namespace

constinit const Kernels kAvx2Kernels = make_kernels<Avx2>();

}  // namespace foveal::cpu
