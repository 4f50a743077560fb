// The activation, on the registers of finished sums.
#pragma once

#include "kernels/matmul/hopper/device/block_work.h"
#include "ops/matmul/activation.h"

namespace foveal::cuda::matmul {

/// For any activation but swiglu.
template <Config kConfig, int kColumns>
FOVEAL_INLINE void activate(Accumulator<kColumns>& sums) {
#pragma unroll
  for (float& sum : sums.r) sum = Activations<FastMath>::apply(kConfig.activation, sum);
}

/// If the config keeps a lane's upper row only, the lower one is left unset.
template <Config kConfig>
FOVEAL_INLINE void gate(Results<kConfig>& results, const Sums<kConfig>& sums) {
  const auto gated = [](float gate, float value) {
    return Activations<FastMath>::apply(Activation::swiglu, gate) * value;
  };
#pragma unroll
  for (i32 block = 0; block < kConfig.result_blocks(); ++block) {
    const float* const r = sums[block].r;
#pragma unroll
    for (i32 i = 0; i < kConfig.result_columns() / 2; ++i) {
      float& result = results[block].r[i];
      if constexpr (kConfig.gates_columns()) {
        result = gated(r[i / 4 * 8 + i % 4], r[i / 4 * 8 + i % 4 + 4]);
      } else if constexpr (!kConfig.keeps_upper_row()) {
        result = gated(r[i], sums[1].r[i]);
      } else if (half_of(i) == 0) {
        result = gated(r[i], r[i + 2]);
      }
    }
  }
}

}  // namespace foveal::cuda::matmul
