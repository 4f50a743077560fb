// A sub-group's sums in registers, the operands that feed them, and the product between the two.
#pragma once

#include "tile/xe/instructions.h"

namespace foveal::oneapi::xe {

/// kDown x kAcross blocks. Every loop over them must be unrolled, or they move to memory.
template <i32 kDown, i32 kAcross>
struct Sums {
  Block at[kAcross][kDown] = {};

  /// The microkernel: one right operand serves every block of a column.
  template <Scalar kType>
  FOVEAL_INLINE void add_product(i32 across, const Left* left, Right right) {
    FOVEAL_UNROLL
    for (i32 down = 0; down < kDown; ++down) {
      at[across][down] = dpas<kType>(left[down], right, at[across][down]);
    }
  }

  /// Calls visit(block, down, across) for each.
  template <class Visit>
  FOVEAL_INLINE void for_each_block(Visit visit) {
    FOVEAL_UNROLL
    for (i32 down = 0; down < kDown; ++down) {
      FOVEAL_UNROLL
      for (i32 across = 0; across < kAcross; ++across) visit(at[across][down], down, across);
    }
  }
};

/// What is constant along a row lies in that row's lane. This gives it to every lane, for the rows
/// of one block. It is free on a GPU, whose operands can name one lane of a register.
template <class T>
FOVEAL_INLINE Vector<T, kBlockRows> by_row(T own, i32 down) {
  Vector<T, kBlockRows> rows;
  FOVEAL_UNROLL
  for (i32 index = 0; index < kBlockRows; ++index) {
    rows[index] = from_lane(own, down * kBlockRows + XeBlock::row(0, index));
  }
  return rows;
}

/// The block whose register `index` is of(index).
template <class Of>
FOVEAL_INLINE Block block_of(Of of) {
  Block block;
  FOVEAL_UNROLL
  for (i32 index = 0; index < kBlockRows; ++index) block[index] = of(index);
  return block;
}

/// The right operand, from a surface whose lines are its columns: keys, or a linear layer's
/// weights.
FOVEAL_INLINE Right load_right_from_columns(const Surface& from, i32 depth, i32 column) {
  Right right[1];
  load_blocks<BlockLoad::transposed, BlockShape{4, 8, 16, 1}>(from, depth >> 1, column, right);
  return right[0];
}

/// Two runs of kDeep right operands side by side, from a surface whose lines are their rows.
template <i32 kDeep>
FOVEAL_INLINE void load_right_from_rows(const Surface& from, i32 depth, i32 column,
                                        Right (&to)[2 * kDeep]) {
  load_blocks<BlockLoad::paired, BlockShape{2, 16, 16 * kDeep, 2}>(from, column, depth, to);
}

/// Two runs of kDown left operands, the second 16 deeper, from a surface whose lines are their
/// rows.
template <i32 kDown>
FOVEAL_INLINE void load_left_from_rows(const Surface& from, i32 row, i32 depth,
                                       Left (&to)[2 * kDown]) {
  load_blocks<BlockLoad::plain, BlockShape{2, 16, 8 * kDown, 2}>(from, depth, row, to);
}

/// Two left operands, one above the other, from a surface whose lines are their columns. Only
/// words can be transposed, so each is then taken apart.
FOVEAL_INLINE void load_left_from_columns(const Surface& from, i32 row, i32 depth, Left* to) {
  const auto rows = __builtin_bit_cast(Vector<u16, 16>, load_right_from_columns(from, row, depth));
  to[0] = rows.lo;
  to[1] = rows.hi;
}

/// Brings kLines lines of 32 16-bit elements into the core's cache.
template <i32 kLines>
FOVEAL_INLINE void prefetch_lines(const Surface& from, i32 element, i32 line) {
  prefetch_blocks<BlockShape{2, 16, kLines, 2}>(from, element, line);
}

}  // namespace foveal::oneapi::xe
