// A matmul as a list of tiles for the partitioner. Tiles go down bands of `band` row blocks, so
// that those which run together cover a near-square patch and share operands in L2.
#pragma once

#include "ops/matmul/problem.h"

namespace foveal::portable {

struct MatmulTiling {
  i32 count = 0;  ///< Of tiles.
  i32 steps = 0;  ///< Of each tile.
  i32 rows = 0;
  i32 columns = 0;
  i32 row_blocks = 0;
  Divisor matrix_tiles;
  Divisor band_tiles;
  Divisor band;
  Divisor last_band;
  Divisor inner_batch;
  Divisor all_tiles;  ///< `count`, as one run of equal tiles.
};

/// The result has at least one element.
FOVEAL_INLINE constexpr MatmulTiling tile_matmul(const MatmulProblem& p, i32 rows, i32 columns,
                                                 i32 step_depth, i32 band) {
  const i32 row_blocks = ceil_div(p.m, rows);
  const i32 column_blocks = ceil_div(result_columns(p), columns);
  band = lesser(band, row_blocks);
  const i32 count = p.outer_batch * p.inner_batch * row_blocks * column_blocks;
  return {count,
          ceil_div(p.k, step_depth),
          rows,
          columns,
          row_blocks,
          Divisor(row_blocks * column_blocks),
          Divisor(band * column_blocks),
          Divisor(band),
          Divisor((row_blocks - 1) % band + 1),
          Divisor(p.inner_batch),
          Divisor(count)};
}

FOVEAL_INLINE constexpr i32 column_blocks(const MatmulTiling& t) {
  return t.matrix_tiles.value / t.row_blocks;
}

/// A count of tiles each way.
struct Patch {
  i32 down = 1;
  i32 across = 1;
};

/// About what the tiles that run together cover, of one matrix.
FOVEAL_INLINE constexpr Patch first_wave(const MatmulTiling& t, i32 workers) {
  const i32 tiles = lesser(workers, t.matrix_tiles.value);
  const i32 down = lesser(greater(t.band.value, ceil_div(tiles, column_blocks(t))), tiles);
  return {down, ceil_div(tiles, down)};
}

/// The same product with rows and columns exchanged: out' = b' a'. The bias then lies on `seq`.
FOVEAL_INLINE constexpr MatmulProblem transposed(const MatmulProblem& p) {
  MatmulProblem t = p;
  t.a = transposed(p.b);
  t.b = transposed(p.a);
  t.out = transposed(p.out);
  t.c = transposed(p.c);
  t.bias = transposed(p.bias);
  t.m = p.n;
  t.n = p.m;
  return t;
}

struct MatmulTile {
  i32 outer = 0;
  i32 inner = 0;
  i32 row = 0;
  i32 column = 0;
};

class MatmulTiles {
 public:
  FOVEAL_INLINE explicit MatmulTiles(const MatmulTiling& tiling) : t_(tiling) {}

  [[nodiscard]] FOVEAL_INLINE i32 count() const { return t_.count; }
  [[nodiscard]] FOVEAL_INLINE Divisor run_length() const { return t_.all_tiles; }
  [[nodiscard]] FOVEAL_INLINE i32 steps(i32 /*index*/) const { return t_.steps; }

  [[nodiscard]] FOVEAL_INLINE MatmulTile at(i32 index) const {
    const i32 matrix = t_.matrix_tiles.quotient(index);
    const i32 in_matrix = t_.matrix_tiles.remainder(index);
    const i32 first_block = t_.band_tiles.quotient(in_matrix) * t_.band.value;
    const i32 in_band = t_.band_tiles.remainder(in_matrix);
    const Divisor height = first_block + t_.band.value < t_.row_blocks ? t_.band : t_.last_band;
    return {t_.inner_batch.quotient(matrix), t_.inner_batch.remainder(matrix),
            (first_block + height.remainder(in_band)) * t_.rows,
            height.quotient(in_band) * t_.columns};
  }

 private:
  const MatmulTiling& t_;
};

}  // namespace foveal::portable
