// What the planner and the CPU kernels agree on.
#pragma once

#include "ops/attention/problem.h"
#include "ops/matmul/problem.h"

namespace foveal::portable {

/// A CPU's DeviceModel::architecture. Each set includes those before it.
enum class InstructionSet : i32 { portable, avx2, avx512, avx512_bf16, amx };

/// With this many rows or fewer, the other operand is streamed from where it lies and not packed.
inline constexpr i32 kCpuFewRows = 12;

struct CpuConfig {
  bool bf16_products = false;  ///< Whether packed operands stay bf16, for AVX-512 bf16 or AMX.
  i32 step_depth = 0;          ///< Of a matmul.
  i32 few_rows = 0;            ///< The most that a matmul streams b past.
  /// The last tiles may be dealt in parts of this many, so that unequal cores finish together.
  i32 slices = 1;
  i32 slice_queries = 0;  ///< Of attention.
};

/// Whether tiles of few rows may take the decode path, which sums in another order than prefill and
/// has no dropout.
FOVEAL_INLINE constexpr bool may_decode(const AttentionProblem& p) {
  return p.batch_invariant == 0 && p.drop_below == 0;
}

/// Whether K or V is stored [channel, key], so that it is best read one channel at a time.
FOVEAL_INLINE constexpr bool keys_adjacent(const AttentionProblem& p, const Array& array,
                                           const Array& scale) {
  return array.seq == 1 && array.dim != 1 && !scale && !p.page_table && !p.beam_table &&
         !p.key_indices;
}

/// Whether a matrix is best read along its rows.
FOVEAL_INLINE constexpr bool row_major(const Array& matrix) {
  return matrix.dim == 1 || matrix.seq != 1;
}

}  // namespace foveal::portable
