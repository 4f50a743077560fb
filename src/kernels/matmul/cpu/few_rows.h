// Sums for a few rows of a. b is read once, where it lies.
#pragma once

#include "kernels/matmul/cpu/blocks.h"

namespace foveal::cpu {

class FewRowProduct {
 public:
  /// No block will have more rows or columns.
  FewRowProduct(Arena& arena, const MatmulProblem& p, i32 rows, i32 columns);

  /// Sets `sums`. If b has a scale, the block's depth starts at a multiple of 128.
  void multiply(const Block& block, float* sums, i64 pitch);

 private:
  void load_rows(const Block& block);
  GroupedRows grouped_rows(const Block& block, i32 group_depth) const;
  void add_columns(const Block& block, float* sums, i64 pitch) const;
  /// `rows` starts at the block's depth, which lies within one block of b's scale.
  void add_lines(const Block& block, float* rows, float* sums, i64 pitch) const;

  const MatmulProblem& p_;
  const Kernels& kernels_;
  i32 depth_;  ///< How much of k is taken at once.
  i64 scales_pitch_;
  StreamMultiplier stream_;
  NibbleReader nibbles_;
  const char** starts_;
  float* values_;
  portable::u16* units_;
  RowGroup* groups_;
  float* factors_;
  float* scales_;
  float* unscaled_;
};

}  // namespace foveal::cpu
