// The kernels for AVX-512 F, BW, DQ and VL.
#include "tile/simd/x86/avx512.h"

#include "tile/simd/table.h"

namespace foveal::cpu {
namespace {

struct Avx512 : Avx512Vectors {
  /// A Xeon loses least to prefetches that come one at a time.
  static constexpr i32 kTurnDepth = 4;

  /// In assembly, or GCC mixes the unrolled steps of a product and runs out of registers.
  FOVEAL_INLINE static Floats add_word_product(Floats a, Floats b, Floats c) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
  }
};

}  // namespace

constinit const Kernels kAvx512Kernels = make_kernels<Avx512>();

}  // namespace foveal::cpu
