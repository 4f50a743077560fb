// Sums for some rows of a, and a b with dense columns. The operands change places: a is packed into
// panels, and b's columns pass them a few at a time, so that b is never transposed.
#pragma once

#include "kernels/matmul/cpu/blocks.h"

namespace foveal::cpu {

class SomeRowProduct {
 public:
  /// No block will have more rows or columns.
  SomeRowProduct(Arena& arena, const MatmulProblem& p, i32 rows, i32 columns);

  /// Sets `sums`, and may write up to a whole kBlock each way. The block's depth is not empty.
  void multiply(const Block& block, float* sums, i64 pitch);

 private:
  void add_turned(const Block& block, const float* keep);
  /// The rows in one of `count` panels. They are even, since a panel of one vector is slow.
  [[nodiscard]] Range rows_in(i32 panel, i32 count, i32 rows) const;

  const MatmulProblem& p_;
  const Kernels& kernels_;
  PanelMultiplier panels_;
  Decoder decoder_;
  i64 turned_pitch_;
  const char** starts_;
  float* ones_;
  float* left_;
  float* right_;
  float* turned_;  ///< The sums, as [column, row].
};

}  // namespace foveal::cpu
