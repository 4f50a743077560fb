// The kernels for AVX-512 F, BW, DQ and VL.
#include "cpu/kernels/x86/avx512.h"

#include "cpu/kernels/table.h"

namespace foveal::cpu {
namespace {

struct Avx512 : Avx512Vectors {
  FOVEAL_INLINE static Floats add_word_product(Floats a, Floats b, Floats c) {
    return fma(a, b, c);
  }
};

}  // namespace

constinit const Kernels kAvx512Kernels = make_kernels<Avx512>();

}  // namespace foveal::cpu
