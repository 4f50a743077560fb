// Panel products of bf16 pairs, by AVX-512's dot-product instruction.
#include "tile/simd/move.h"
#include "tile/simd/panel.h"
#include "tile/simd/softmax.h"
#include "tile/simd/x86/avx512.h"

namespace foveal::cpu {
namespace {

struct Avx512Bf16 : Avx512Vectors {
  static constexpr i32 kTurnDepth = 0;

  FOVEAL_INLINE static Floats add_word_product(Floats a, Floats b, Floats c) {
    return _mm512_dpbf16_ps(c, (__m512bh)a, (__m512bh)b);
  }
};

}  // namespace

constinit const PanelKernels kAvx512Bf16Panels{
    .width = kPanelWidth<Avx512Bf16>,
    .row_multiple = Avx512Bf16::kTileRows,
    .depth_multiple = 2,
    .per_word = 2,
    .gather = gather_pairs<Avx512Bf16>,
    .interleave = interleave_pairs<Avx512Bf16>,
    .multiply = multiply<Avx512Bf16>,
    .softmax = softmax_columns<Avx512Bf16, kPanelWidth<Avx512Bf16>, true>};

}  // namespace foveal::cpu
