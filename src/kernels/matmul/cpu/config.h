// Which way the CPU's matmul takes for a problem. The planner and the kernel both ask.
#pragma once

#include "ops/matmul/weights.h"
#include "tile/simd/config.h"
#include "tile/simd/quantised.h"

namespace foveal::cpu {

/// The words of depth that are packed at once: one panel of b is then half of L1, or less.
inline constexpr i32 kPackedWords = 192;
/// How many of a row-major b's rows are streamed at once.
inline constexpr i32 kStreamedLines = 64;

inline bool is_quantised(const portable::MatmulProblem& p) { return bytes_per_weight(p) <= 1; }

/// Whether b's columns are dense lines of 8-bit values.
inline bool has_byte_lines(const portable::MatmulProblem& p) {
  return bytes_of(p.b.dtype) == 1 && !row_major(p.b);
}

/// A scale for each of b's rows can be applied only while b is packed.
inline bool streams(const portable::MatmulProblem& p, i32 rows) {
  return rows <= portable::kCpuFewRows && (p.b_scale.seq == 0 || p.b_blocks.row_shift > 0);
}

inline i32 streamed_depth(const portable::MatmulProblem& p) {
  if (p.b_packing != 0 || has_byte_lines(p)) return GroupedRows::kMostDepth;
  if (row_major(p.b)) return kStreamedLines;
  return scales_b_first(p) ? Bytes::kGroup : GroupedRows::kMostDepth;
}

/// Whether streamed rows may become 16-bit integers. That is exact for int8. It rounds a few of the
/// smallest f16 or bf16 values, which only a float32 result would show.
inline bool multiplies_integers(const portable::MatmulProblem& p) {
  const bool integer_b = p.b_packing != 0 || (has_byte_lines(p) && p.b.dtype == Scalar::i8);
  const bool narrow = bytes_of(p.a.dtype) == 2 && bytes_of(p.out.dtype) == 2;
  return integer_b && !scales_a_first(p) && (narrow || p.a.dtype == Scalar::i8);
}

/// bf16 holds every 8-bit value. One that has been scaled is rounded, as a bf16 result is.
inline bool may_multiply_in_bf16(const portable::MatmulProblem& p) {
  const bool rounds = scales_a_first(p) || scales_b_first(p);
  return (p.a.dtype == Scalar::bf16 || bytes_of(p.a.dtype) == 1) &&
         (!rounds || p.out.dtype == Scalar::bf16);
}

}  // namespace foveal::cpu
