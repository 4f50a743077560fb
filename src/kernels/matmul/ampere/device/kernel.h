// GEMM on mma.sync and cp.async, with either operand stored either way round.
//
// All warps load and compute, and each owns a patch of the tile. Shared memory is a ring of stages
// of A and B; a step has one barrier, after which the stage of the step before is refilled.
#pragma once

#include "kernels/matmul/ampere/config.h"
#include "ops/matmul/epilogue.h"
#include "tile/sm80/staged_rows.h"
#include "tile/sm80/warp_product.h"
#include "tile/sm80/work.h"

namespace foveal::cuda {

/// A, or B's transpose: kExtent of its lines, each as long as the product is deep.
template <AmpereMatmulConfig kConfig, int kExtent, bool kTransposed>
struct MatmulOperand {
  using Tile = PanelTile<kConfig.dtype, kTransposed ? kConfig.depth : kExtent,
                         kTransposed ? kExtent : kConfig.depth, kConfig.threads()>;

  const char* corner;
  i64 pitch;  ///< In bytes, between rows in memory.
  int lines;  ///< From the corner to the matrix's edge.

  FOVEAL_INLINE void load(char* to, int step, int total_depth) const {
    const int first = step * kConfig.depth;
    const int depth = lesser(total_depth - first, kConfig.depth);
    const int extent = lesser(lines, kExtent);
    const char* const start = corner + first * (kTransposed ? pitch : i64{Tile::kBytes});
    Tile{to}.template load<kConfig.dtype, false>(kTransposed ? extent : depth, [&](int row) {
      return SourceRow{start + row * pitch, row < (kTransposed ? depth : extent)};
    });
  }
};

template <AmpereMatmulConfig kConfig>
class MatmulPatch {
 public:
  using Slot = Part<kConfig.threads(), kConfig.part_floats()>;

  FOVEAL_INLINE MatmulPatch(const AmpereMatmulParams& params, const MatmulTile& tile, char* shared)
      : p_(params.problem), tile_(tile), shared_(shared) {}

  FOVEAL_INLINE void multiply(Range steps) {
    const A a{start_of(p_.a, tile_.row, 0), kBytes * (kConfig.a_transposed ? p_.a.dim : p_.a.seq),
              p_.m - tile_.row};
    const B b{start_of(p_.b, 0, tile_.column),
              kBytes * (kConfig.b_transposed ? p_.b.seq : p_.b.dim), p_.n - tile_.column};
    const auto load = [&](int step, int stage) {
      if (step < steps.end) {
        a.load(a_stage(stage), step, p_.k);
        b.load(b_stage(stage), step, p_.k);
      }
      commit_copies();
    };
#pragma unroll 1
    for (int stage = 0; stage < kConfig.stages - 1; ++stage) load(steps.begin + stage, stage);

    int stage = 0;
    int free_stage = kConfig.stages - 1;
#pragma unroll 1
    for (int step = steps.begin; step < steps.end; ++step) {
      wait_for_copies<kConfig.stages - 2>();
      __syncthreads();
      load(step + kConfig.stages - 1, free_stage);
      multiply_stage({a_stage(stage)}, {b_stage(stage)});
      free_stage = stage;
      stage = stage + 1 == kConfig.stages ? 0 : stage + 1;
    }
  }

  FOVEAL_INLINE void clear() {
#pragma unroll
    for (Sums& block : sums_) block.fill(0);
  }

  /// Those in rows that the matrix has.
  template <class Visit>
  FOVEAL_INLINE void for_own_pairs(Visit visit) {
#pragma unroll
    for (int row = 0; row < 2 * kBlocks; ++row) {
      if (tile_.row + first_row(row / 2) + lane_row(row % 2) >= p_.m) break;
#pragma unroll
      for (int i = row % 2 * 2; i < Sums::kSize; i += 4) {
        visit(row / 2 * Sums::kSize + i, sums_[row / 2].r + i);
      }
    }
  }

  FOVEAL_INLINE void write() {
    const int left = tile_.column + first_column();
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      const int top = tile_.row + first_row(block);
      if (!p_.c && !p_.bias) {
#pragma unroll
        for (float& sum : sums_[block].r) sum = Epilogue::of(p_).begin(sum);
      }
      store_rows(sums_[block], shared_, p_.out, offset_in(p_.out, top + lane_index() % 16, left),
                 p_.m - top, p_.n - left, p_.c || p_.bias,
                 [&](int row, int column, int count, float* values) {
                   finish(top + row, left + column, count, values);
                 });
    }
  }

 private:
  static constexpr int kBytes = bytes_of(kConfig.dtype);
  static constexpr int kBlocks = kConfig.rows / kConfig.row_warps / 16;
  using Sums = Accumulator<kConfig.columns / kConfig.column_warps>;
  using A = MatmulOperand<kConfig, kConfig.rows, kConfig.a_transposed != 0>;
  using B = MatmulOperand<kConfig, kConfig.columns, kConfig.b_transposed != 0>;

  FOVEAL_INLINE static int first_row(int block) {
    return 16 * (static_cast<int>(threadIdx.x / 32 / kConfig.column_warps) * kBlocks + block);
  }
  FOVEAL_INLINE static int first_column() {
    return static_cast<int>(threadIdx.x / 32 % kConfig.column_warps) * Sums::kColumns;
  }

  FOVEAL_INLINE i64 offset_in(const Array& array, int row, int column) const {
    return array.offset(tile_.outer, tile_.inner, row, column);
  }
  FOVEAL_INLINE const char* start_of(const Array& array, int row, int column) const {
    return static_cast<const char*>(array.data) + kBytes * offset_in(array, row, column);
  }
  FOVEAL_INLINE char* a_stage(int stage) const { return shared_ + stage * kConfig.stage_bytes(); }
  FOVEAL_INLINE char* b_stage(int stage) const {
    return a_stage(stage) + kConfig.operand_bytes(kConfig.rows, kConfig.a_transposed);
  }

  FOVEAL_INLINE void multiply_stage(typename A::Tile a, typename B::Tile b) {
    constexpr int kSteps = kConfig.depth / A::Tile::kStepDepth;
    constexpr int kUnrolled = kConfig.dtype == Scalar::f32 ? 2 : kSteps;
#pragma unroll kUnrolled
    for (int depth = 0; depth < kSteps; ++depth) {
      multiply_step<kConfig.dtype>(
          sums_,
          [&](int block) {
            return a.template operand<true, kConfig.a_transposed != 0>(first_row(block), depth);
          },
          [&](int column) {
            return b.template operand<false, kConfig.b_transposed != 0>(first_column() + column,
                                                                        depth);
          });
    }
  }

  FOVEAL_INLINE void finish(int row, int column, int count, float* values) const {
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      values[i] = finished(p_, values[i], tile_.outer, tile_.inner, row, column + i);
    }
  }

  const MatmulProblem& p_;
  const MatmulTile& tile_;
  char* shared_;
  Sums sums_[kBlocks] = {};
};

template <AmpereMatmulConfig kConfig>
FOVEAL_INLINE void ampere_matmul(const AmpereMatmulParams& params) {
  extern __shared__ __align__(128) char shared[];
  const MatmulTiles tiles(params.tiling);
  for_each_item(params.work, tiles, [&](const WorkItem& item, const MatmulTile& tile) {
    MatmulPatch<kConfig> patch(params, tile, shared);
    patch.multiply(item.steps);
    if (item.parts > 1 && !add_up_parts(params.work, item, patch)) return;
    __syncthreads();
    patch.write();
  });
}

}  // namespace foveal::cuda
