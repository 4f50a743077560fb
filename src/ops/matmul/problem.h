// A validated matmul call, in the one form that every back end reads.
#pragma once

#include "base/arrays.h"
#include "ops/faults.h"

namespace foveal::portable {

/// The values of foveal::Activation.
enum class Activation : i32 { none, relu, gelu, gelu_tanh, silu, swiglu };

/// One entry of a scale covers 2^row_shift rows and 2^column_shift columns of its operand.
struct ScaleBlocks {
  i32 row_shift = 0;
  i32 column_shift = 0;
};

/// The batch axes are folded into two, Array's `batch` and `head`. A matrix's rows are on `seq`
/// and its columns on `dim`. It has no padding, so that with its addresses cleared its bytes are
/// a plan's key.
struct MatmulProblem {
  Array a;     ///< [m, k]
  Array b;     ///< [k, n]
  Array out;   ///< [m, result_columns()]: f16, bf16 or f32.
  Array c;     ///< [m, n]: f16, bf16 or f32. Absent if beta is 0.
  Array bias;  ///< [n], on `dim`: f16, bf16 or f32.
  i32 outer_batch = 1;
  i32 inner_batch = 1;
  i32 m = 0;
  i32 n = 0;
  i32 k = 0;
  float alpha = 1;
  float beta = 0;
  i32 deterministic = 1;  ///< 0 or 1.

  /// Scales are f16, bf16 or f32, with a stride of 0 on each axis that they are constant along.
  Array a_scale;
  Array b_scale;
  Array b_zero;  ///< Of packed weights, over b_scale's blocks. It may also be i8.
  /// [groups + 1]. With these there is no batch: b, its scales and the bias have the groups on
  /// `head`. See groups.h.
  Indices offsets;
  ScaleBlocks a_blocks;
  ScaleBlocks b_blocks;
  Activation activation = Activation::none;
  i32 b_packing = 0;  ///< If not 0, b is i32 words of 4-bit codes. See weights.h.
  i32 groups = 0;
  i32 clears_out = 0;  ///< Whether rows of no group get zeros. It is set for each launch.
  FaultWords faults;   ///< Likewise, with offsets.
};

FOVEAL_INLINE constexpr i32 result_columns(const MatmulProblem& p) {
  return p.activation == Activation::swiglu ? p.n / 2 : p.n;
}

}  // namespace foveal::portable
