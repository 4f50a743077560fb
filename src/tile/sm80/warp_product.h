// A warp's product on mma.sync, in f16, bf16 or f32.
//
// The tensor cores keep 11 bits of an f32 operand. So each is cut into a high and a low part, and
// three products give 22 bits. They also round their sums towards zero, an error that would grow
// with the depth; so each step starts from zero, and an ordinary addition takes its result.
#pragma once

#include "tile/sm80/panel_tile.h"

namespace foveal::cuda {

struct SplitOperand {
  u32 high[4];
  u32 low[4];

  FOVEAL_INLINE explicit SplitOperand(const Operand& whole) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      high[i] = (whole.r[i] + 0x1000U) & 0xFFFFE000U;
      low[i] = __float_as_uint(__uint_as_float(whole.r[i]) - __uint_as_float(high[i]));
    }
  }
};

/// d (16 x 16) += a * b.
template <Scalar kType>
FOVEAL_INLINE void multiply_block(float* d, const Operand& a, const Operand& b) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    auto& sums = *reinterpret_cast<float(*)[4]>(d + 4 * half);
    const int at = 2 * half;
    if constexpr (kType == Scalar::f32) {
      const SplitOperand left(a);
      const SplitOperand right(b);
      float step[4] = {};
      mma_tf32(step, left.low, right.high[at], right.high[at + 1]);
      mma_tf32(step, left.high, right.low[at], right.low[at + 1]);
      mma_tf32(step, left.high, right.high[at], right.high[at + 1]);
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] += step[i];
    } else {
      mma_16x8x16<kType>(sums, a.r, b.r[at], b.r[at + 1]);
    }
  }
}

/// d += a * b over one step of depth, given left(block of rows) and right(first column).
template <Scalar kType, int kBlocks, int kColumns, class Left, class Right>
FOVEAL_INLINE void multiply_step(Accumulator<kColumns> (&d)[kBlocks], Left left, Right right) {
  Operand a[kBlocks];
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) a[block] = left(block);
#pragma unroll
  for (int column = 0; column < kColumns; column += 16) {
    const Operand b = right(column);
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      multiply_block<kType>(d[block].r + column / 2, a[block], b);
    }
  }
}

/// One step of an accumulator's columns as a left operand.
template <Scalar kType, int kColumns>
FOVEAL_INLINE Operand operand_from(const Accumulator<kColumns>& values, int step) {
  Operand operand;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if constexpr (kType == Scalar::f32) {
      operand.r[i] = __float_as_uint(values.r[4 * step + i % 2 * 2 + i / 2]);
    } else {
      operand.r[i] = pack_pair<kType>(values.r[8 * step + 2 * i], values.r[8 * step + 2 * i + 1]);
    }
  }
  return operand;
}

}  // namespace foveal::cuda
