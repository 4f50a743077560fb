// Where a quantised operand's codes and scales are.
//
// Packed 4-bit weights are cut into strips of 16 columns, and a strip into blocks of 32 rows. A
// block is 64 words, [4, 16]. Word [t, column] holds rows 8i + 2t and 8i + 2t + 1 of its column,
// for i from 0 to 3, in its nibbles i and i + 4.
//
// So a CPU's vector runs across columns. And on a GPU, with the weights as the first operand of mma
// or wgmma, lane 4g + t loads columns 2g and 2g + 1 of row t together; each (word >> 4i) &
// 0x000F000F is then one register of its fragment, and the activations keep their order.
#pragma once

#include "base/convert.h"
#include "ops/matmul/problem.h"

namespace foveal::portable {

struct Packing {
  static constexpr i32 kVersion = 1;
  static constexpr i32 kColumns = 16;
  static constexpr i32 kRows = 32;
  static constexpr i32 kCodesInWord = 8;
  static constexpr i32 kWordRows = kRows / kCodesInWord;
  static constexpr i32 kWords = kWordRows * kColumns;
  static constexpr float kDefaultZero = 8;

  /// Which row of its block a code is.
  FOVEAL_INLINE static constexpr i32 row_of(i32 word_row, i32 nibble) {
    return 8 * (nibble % 4) + 2 * word_row + nibble / 4;
  }

  /// The offset in `b` of the block that holds an element.
  FOVEAL_INLINE static constexpr i64 block_of(const Array& b, i32 outer, i32 inner, i32 row,
                                              i32 column) {
    return b.offset(outer, inner, row / kRows, column / kColumns);
  }
};

FOVEAL_INLINE constexpr double bytes_per_weight(const MatmulProblem& p) {
  return p.b_packing != 0 ? 0.5 : bytes_of(p.b.dtype);
}

/// The offset of an element's scale, or of its zero.
FOVEAL_INLINE constexpr i64 scale_offset(const Array& scale, ScaleBlocks blocks, i32 outer,
                                         i32 inner, i32 row, i32 column) {
  return scale.offset(outer, inner, row >> blocks.row_shift, column >> blocks.column_shift);
}

/// A scale that changes along k must be applied before the sum. Any other can wait until after it.
FOVEAL_INLINE constexpr bool scales_a_first(const MatmulProblem& p) { return p.a_scale.dim != 0; }
FOVEAL_INLINE constexpr bool scales_b_first(const MatmulProblem& p) {
  return p.b_scale.seq != 0 || p.b_packing != 0;
}

}  // namespace foveal::portable
