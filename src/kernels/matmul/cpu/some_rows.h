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
  /// Puts some of b's columns in `left_`, and then zeros up to `padded` columns.
  void widen(const MatmulTile& matrix, Stored columns, i32 padded) const;
  /// The rows of the panel that starts at `first`. It leaves no single vector, which is slow.
  [[nodiscard]] Range panel_from(i32 first, i32 rows) const;

  static constexpr i32 kMostDepth = PacedProduct::kMostDepth;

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
