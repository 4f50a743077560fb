// From a tile's sums in shared memory to the result.
#pragma once

#include "base/math.h"
#include "kernels/matmul/ampere_weights/device/operands.h"
#include "ops/matmul/activation.h"
#include "ops/matmul/epilogue.h"

namespace foveal::cuda::weights {

/// A thread takes one column, so a warp stores neighbours.
template <Config kConfig>
FOVEAL_INLINE void write_tile(const MatmulProblem& p, const GroupTile& at, const float* sums) {
  constexpr int kWidth = kConfig.result_columns();
  const MatmulTile& tile = at.tile;
  const TileColumns<kConfig> columns{p, tile.column};
  const int own = static_cast<int>(threadIdx.x % kWidth);
  if (columns.left(own) <= 0) return;
  const auto late_scale = [&](const Array& scale, bool early, ScaleBlocks blocks, int row,
                              int column) {
    return scale && !early
               ? load(scale, scale_offset(scale, blocks, tile.outer, tile.inner, row, column))
               : 1.0F;
  };
  float b_scales[Config::kColumns / kWidth];
#pragma unroll
  for (int half = 0; half < Config::kColumns / kWidth; ++half) {
    b_scales[half] = late_scale(p.b_scale, kConfig.b_scale != Scalar::none, p.b_blocks, 0,
                                columns.of(own + half * kWidth));
  }
#pragma unroll 2
  for (int line = threadIdx.x / kWidth; line < at.rows; line += Config::kThreads / kWidth) {
    const int row = tile.row + line;
    const float a_scale =
        late_scale(p.a_scale, kConfig.a_scale != Scalar::none, p.a_blocks, row, 0);
    const auto value = [&](int half) {
      const int column = own + half * kWidth;
      const float sum = sums[line * Config::kResultPitch + column] * b_scales[half] * a_scale;
      return finished(p, sum, tile.outer, tile.inner, row, columns.of(column));
    };
    float result = Activations<PreciseMath>::apply(p.activation, value(0));
    if constexpr (kConfig.gated != 0) result *= value(1);
    store(p.out, p.out.offset(tile.outer, tile.inner, row, tile.column + own), result);
  }
}

}  // namespace foveal::cuda::weights
