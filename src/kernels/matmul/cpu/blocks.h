// How the CPU's matmul reads blocks of its arrays, and their scales.
#pragma once

#include "ops/matmul/tiles.h"
#include "tile/simd/product.h"

namespace foveal::cpu {

using portable::Array;
using portable::MatmulProblem;
using portable::MatmulTile;
using portable::Range;

/// Some rows of a times some columns of b, over part of k. Packed weights' columns start a strip.
struct Block {
  MatmulTile matrix;  ///< Only `outer` and `inner` count.
  Range rows;
  Range columns;
  Range depth;
};

/// The part of `range` that starts at `first` and is at most `most` long.
inline Range part_of(Range range, i32 first, i32 most) {
  return {first, first + portable::lesser(most, range.end - first)};
}

/// The rows of a block of `array`. For its columns, transpose it.
Lines rows_of(const Array& array, const MatmulTile& matrix, Range rows, Range columns,
              const char** starts);

struct Scale {
  Array array;
  portable::ScaleBlocks blocks;

  [[nodiscard]] Scale transposed() const {
    return {portable::transposed(array), {blocks.column_shift, blocks.row_shift}};
  }
  /// Whether two rows have the same scales.
  [[nodiscard]] bool joins(i32 row, i32 other) const {
    return array.seq == 0 || row >> blocks.row_shift == other >> blocks.row_shift;
  }
  /// Writes the scale of each of these elements of a row, and then zeros up to a whole kBlock.
  void load_row(const MatmulTile& matrix, i32 row, Range columns, float* to) const;
  /// Multiplies `values`, which are that block of the operand. `factors` is scratch for one row.
  void apply(const MatmulTile& matrix, Range rows, Range columns, float* values, i64 pitch,
             float* factors) const;
};

inline Scale scale_of_a(const MatmulProblem& p) { return {p.a_scale, p.a_blocks}; }
inline Scale scale_of_b(const MatmulProblem& p) { return {p.b_scale, p.b_blocks}; }

/// One operand's block, where it lies.
struct Stored {
  Operand operand;
  Scale scale;  ///< If it must be applied before the sum. Its rows are the operand's lines.
  Range lines;
  Range along;

  [[nodiscard]] Stored some(i32 first, i32 most) const {
    return {{operand.lines.some(first, most), operand.along_depth},
            scale,
            part_of(lines, lines.begin + first, most),
            along};
  }
};

Stored stored_a(const MatmulProblem& p, const Block& block, bool as_rows, const char** starts);
/// b is not packed. Its lines are those that it is best read by.
Stored stored_b(const MatmulProblem& p, const Block& block, const char** starts);

/// Gives blocks their true values, in a dtype that panels are packed from.
class Decoder {
 public:
  /// No block will be larger than `breadth` by `depth`, either way round.
  Decoder(Arena& arena, const MatmulProblem& p, bool to_bf16, i32 breadth, i32 depth);

  /// These results hold until the next call.
  [[nodiscard]] Operand decoded(const MatmulTile& matrix, const Stored& stored) const;
  /// Of floats that the caller has put in staging().
  [[nodiscard]] Lines staged(i32 count, i32 length, i64 pitch) const;
  [[nodiscard]] float* staging() const { return staging_; }

 private:
  bool to_bf16_;
  const char** starts_ = nullptr;
  float* factors_ = nullptr;
  float* staging_ = nullptr;
};

/// Points kernels at packed weights, with their scales and zeros as floats.
class NibbleReader {
 public:
  /// No block will be wider, or cross more groups.
  NibbleReader(Arena& arena, const MatmulProblem& p, i32 columns, i32 groups);

  /// The block starts a group, or lies within one. The result holds until the next call.
  [[nodiscard]] Nibbles read(const Block& block) const;
  /// Each strip as a line, to be prefetched.
  Lines strips(const Block& block, const char** starts) const;

 private:
  const MatmulProblem& p_;
  i64 pitch_;
  float* scales_;
  float* zeros_;
};

}  // namespace foveal::cpu
