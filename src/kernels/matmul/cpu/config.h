// Which way the CPU's matmul takes for a tile. The planner and the kernel both ask.
#pragma once

#include "ops/matmul/weights.h"
#include "tile/simd/config.h"
#include "tile/simd/kernels.h"

namespace foveal::cpu {

/// The words of depth that are packed at once: one panel of b is then half of L1, or less.
inline constexpr i32 kPackedWords = 192;
/// How many of a row-major b's rows are streamed at once.
inline constexpr i32 kStreamedLines = 64;
/// Up to these, widening the weights for each register tile takes less time than packing.
inline constexpr i32 kFewWholeRows = 36;
inline constexpr i32 kFewE4m3Rows = 24;
/// But for dense columns only from this depth on, since each sum is then added across its lanes.
inline constexpr i32 kLongColumn = 1024;
inline constexpr i32 kSomeRows = 192;
/// Their panels are all read for every few columns, so they must stay in L2.
inline constexpr i32 kSwappedWords = 1 << 16;

inline i32 swapped_depth(i32 rows) {
  const i32 fitting = kSwappedWords / portable::round_up(rows, kBlock);
  return portable::lesser(fitting / 64 * 64, PacedProduct::kMostDepth);
}

inline bool is_quantised(const portable::MatmulProblem& p) { return bytes_per_weight(p) <= 1; }

/// As a linear layer's weights have.
inline bool has_dense_columns(const portable::MatmulProblem& p) {
  return p.b_packing == 0 && !row_major(p.b);
}

inline i32 streamed_depth(const portable::MatmulProblem& p) {
  return p.b_packing != 0 || has_dense_columns(p) ? GroupedRows::kMostDepth : kStreamedLines;
}

/// Whether streamed rows may become 16-bit integers. That is exact for int8. It rounds a few of the
/// smallest f16 or bf16 values, which only a float32 result would show.
inline bool multiplies_integers(const portable::MatmulProblem& p) {
  const bool integer_b = p.b_packing != 0 || (has_dense_columns(p) && p.b.dtype == Scalar::i8);
  const bool narrow = bytes_of(p.a.dtype) == 2 && bytes_of(p.out.dtype) == 2;
  return integer_b && !scales_a_first(p) && (narrow || p.a.dtype == Scalar::i8);
}

/// bf16 holds every 8-bit value. One that has been scaled is rounded, as a bf16 result is.
inline bool may_multiply_in_bf16(const portable::MatmulProblem& p) {
  const bool rounds = scales_a_first(p) || scales_b_first(p);
  return (p.a.dtype == Scalar::bf16 || bytes_of(p.a.dtype) == 1) &&
         (!rounds || p.out.dtype == Scalar::bf16);
}

/// The most rows for which a, and not b, is packed into panels.
inline i32 some_rows(const portable::MatmulProblem& p, bool bf16_products) {
  return has_dense_columns(p) && !bf16_products ? kSomeRows : 0;
}

}  // namespace foveal::cpu
