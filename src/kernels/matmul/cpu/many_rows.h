// Sums for many rows of a. Both operands are packed, a part of the depth at a time.
#pragma once

#include "kernels/matmul/cpu/blocks.h"

namespace foveal::cpu {

class ManyRowProduct {
 public:
  /// No block will have more rows or columns.
  ManyRowProduct(Arena& arena, const MatmulProblem& p, const portable::CpuConfig& config, i32 rows,
                 i32 columns);

  /// The room that the sums of so many rows, or columns, take.
  [[nodiscard]] i32 padded_rows(i32 rows) const { return panels_.padded_rows(rows); }
  [[nodiscard]] i32 padded_columns(i32 columns) const;

  /// Sets `sums`. The block's depth is not empty.
  void multiply(const Block& block, float* sums, i64 pitch);

 private:
  [[nodiscard]] Stored block_of_b(const Block& block) const;
  void pack_nibbles(const Block& block) const;

  const MatmulProblem& p_;
  const Kernels& kernels_;
  bool bf16_products_;
  i32 depth_;
  i32 longest_;
  PanelMultiplier panels_;
  Decoder decoder_;
  NibbleReader nibbles_;
  const char** a_starts_;
  const char** b_starts_;
  float* ones_;
  float* left_;
  float* right_;
};

}  // namespace foveal::cpu
