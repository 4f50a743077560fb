// GEMM on MFMA, with either operand stored either way round.
//
// All waves load and compute, and each owns a patch of the tile. While a step is multiplied from
// LDS, the next is on its way into registers.
#pragma once

#include "kernels/matmul/cdna/config.h"
#include "ops/matmul/epilogue.h"
#include "tile/cdna/lds_tile.h"
#include "tile/cdna/runs.h"
#include "tile/cdna/work.h"

namespace foveal::hip {

template <CdnaMatmulConfig kConfig, CdnaOperandConfig kOwn>
class MatmulOperand {
  static constexpr bool kTransposed = kOwn.transposed != 0;
  static constexpr int kBytes = bytes_of(kConfig.dtype);

 public:
  static constexpr int kBlocks = kOwn.wave_lines() / 32;
  using Tile = LdsTile<kConfig.dtype, kTransposed ? kConfig.depth() : kOwn.lines,
                       kTransposed ? kOwn.lines : kConfig.depth(),
                       kTransposed ? Depth::down_columns : Depth::along_rows>;

  /// `matrix` has its lines on `seq`. The tile starts at line `first` of `lines`.
  FOVEAL_INLINE MatmulOperand(const Thread& thread, const Array& matrix, const MatmulTile& tile,
                              i32 first, i32 lines, char* lds)
      : staged_(thread),
        corner_(address_of(matrix.data) + kBytes * matrix.offset(tile.outer, tile.inner, first)),
        pitch_(kBytes * (kTransposed ? matrix.dim : matrix.seq)),
        lines_(lines - first),
        lds_(lds) {}

  /// The depth from `first` on, with zeros from `end`.
  FOVEAL_INLINE void fetch(i32 first, i32 end) {
    const u64 start = corner_ + first * (kTransposed ? pitch_ : i64{kBytes});
    staged_.fetch(EvenRows{start, pitch_, kTransposed ? end - first : lines_},
                  kTransposed ? lesser(lines_, kOwn.lines) : end - first);
  }

  FOVEAL_INLINE void put(u32 stage) const { staged_.put(tile(stage)); }

  FOVEAL_INLINE void read(u32 stage, i32 lane, u32 wave, int step, Operand* blocks) const {
    FOVEAL_UNROLL_ON_GPU
    for (int block = 0; block < kBlocks; block += kOwn.spread) {
      tile(stage).template read<kOwn.spread>(lane, wave * kOwn.wave_lines(), block, step,
                                             blocks + block);
    }
  }

 private:
  FOVEAL_INLINE Tile tile(u32 stage) const { return {lds_, stage * Tile::kBytes}; }

  Staged<Tile, kConfig.dtype, kConfig.threads()> staged_;
  u64 corner_;
  i64 pitch_;
  i32 lines_;
  char* lds_;
};

template <CdnaMatmulConfig kConfig>
class MatmulPatch {
 public:
  FOVEAL_INLINE MatmulPatch(const CdnaMatmulParams& params, const MatmulTile& tile, char* lds)
      : p_(params.problem), work_(params.work), tile_(tile), lds_(lds) {}

  FOVEAL_INLINE void multiply(Range steps) {
    constexpr int kSteps = kConfig.depth() / (2 * kOperandElements<kConfig.dtype>);
    const Thread thread;
    A a(thread, p_.a, tile_, tile_.row, p_.m, lds_);
    B b(thread, transposed(p_.b), tile_, tile_.column, p_.n,
        lds_ + kConfig.stages * A::Tile::kBytes);
    i32 first = steps.begin * kConfig.depth();
    const i32 end = lesser(steps.end * kConfig.depth(), p_.k);
    a.fetch(first, end);
    b.fetch(first, end);

    u32 stage = 0;
#pragma unroll 1
    do {
      a.put(stage);
      b.put(stage);
      first += kConfig.depth();
      a.fetch(first, end);
      b.fetch(first, end);
      block_barrier();  // The stage is full.
      read_ahead<kSteps, 1, A::kBlocks + B::kBlocks>(
          [&](int step, Operand* both) FOVEAL_INLINED {
            a.read(stage, thread.lane, row_wave(thread), step, both);
            b.read(stage, thread.lane, column_wave(thread), step, both + A::kBlocks);
          },
          [&](int /*step*/, const Operand* both) FOVEAL_INLINED {
            FOVEAL_UNROLL_ON_GPU
            for (int i = 0; i < A::kBlocks * B::kBlocks; ++i) {
              const int row = i / B::kBlocks;
              const int column = i % B::kBlocks;
              sums_[row].template add_product<kConfig.dtype>(column, both[row],
                                                             both[A::kBlocks + column]);
            }
          });
      if constexpr (kConfig.stages == 1) {
        block_barrier();
      } else {
        stage ^= 1U;
      }
    } while (first < end);
  }

  FOVEAL_INLINE void store_part(i32 slot) {
    for_own_quads(slot, [](Quad& own, Quad& stored) { stored = own; });
  }

  /// Reads its own part back with the others, so that the order is fixed.
  FOVEAL_INLINE void merge_parts(const WorkItem& item) {
    FOVEAL_UNROLL_ON_GPU
    for (Row& row : sums_) row = {};
#pragma unroll 1
    for (int part = 0; part < item.parts; ++part) {
      for_own_quads(item.slot(part), [](Quad& own, const Quad& stored) { own += stored; });
    }
  }

  FOVEAL_INLINE void write() const {
    const Thread thread;
    const i32 left = tile_.column + column_wave(thread) * kConfig.b.wave_lines();
    for_each_run<kConfig.b.spread, A::kBlocks>(
        sums_, thread.lane, lds_ + thread.wave * slice_bytes(32, kConfig.b.spread),
        [&](int block, int line, int column, Run sums) FOVEAL_INLINED {
          const i32 row = row_of(thread, block, line);
          const i32 count = p_.n - left - column;
          if (row >= p_.m || count <= 0) return;
          const auto offset_in = [&](const Array& array) {
            return array.offset(tile_.outer, tile_.inner, row, left + column);
          };
          const Epilogue epilogue = Epilogue::of(p_);
          Run bias = Epilogue::kNoBias;
          if (p_.bias) bias = load_run(p_.bias, offset_in(p_.bias), count);
          Run run = epilogue.begin(sums, bias);
          if (p_.c) run = epilogue.add_c(run, load_run(p_.c, offset_in(p_.c), count));
          store_run(p_.out, offset_in(p_.out), count, run);
        });
  }

 private:
  using A = MatmulOperand<kConfig, kConfig.a>;
  using B = MatmulOperand<kConfig, kConfig.b>;
  using Row = Sums<32, kConfig.b.wave_lines()>;

  FOVEAL_INLINE static u32 row_wave(const Thread& thread) {
    return thread.wave / kConfig.b.waves % kConfig.a.waves;
  }
  FOVEAL_INLINE static u32 column_wave(const Thread& thread) {
    return thread.wave % kConfig.b.waves;
  }
  /// Of the matrix.
  FOVEAL_INLINE i32 row_of(const Thread& thread, int block, int line) const {
    constexpr int kSpread = kConfig.a.spread;
    return tile_.row + row_wave(thread) * kConfig.a.wave_lines() +
           (block / kSpread * 32 + line) * kSpread + block % kSpread;
  }

  /// Those in rows that the matrix has, each with its place in a slot.
  template <class Visit>
  FOVEAL_INLINE void for_own_quads(i32 slot, Visit visit) {
    constexpr int kQuads = Row::kSize / 4;
    const Thread thread;
    const Part<kConfig.threads()> part{reinterpret_cast<Quad*>(work_.parts) +
                                       i64{slot} * (kConfig.part_bytes() / 16) + thread.index};
    FOVEAL_UNROLL_ON_GPU
    for (int block = 0; block < A::kBlocks; ++block) {
      if (row_of(thread, block, Mfma<32>::row(thread.lane, 0)) >= p_.m) continue;
      FOVEAL_UNROLL_ON_GPU
      for (int i = 0; i < kQuads; ++i) visit(sums_[block].quad(i), part[block * kQuads + i]);
    }
  }

  const MatmulProblem& p_;
  const CdnaWork& work_;
  MatmulTile tile_;
  char* lds_;
  Row sums_[A::kBlocks];
};

template <CdnaMatmulConfig kConfig>
FOVEAL_INLINE void cdna_matmul(const CdnaMatmulParams& params) {
  __shared__ __attribute__((aligned(256))) char lds[kConfig.lds_bytes()];
  const MatmulTiles tiles(params.tiling);
  for_each_item(params.work, tiles, [&](const WorkItem& item) FOVEAL_INLINED {
    MatmulPatch<kConfig> patch(params, tiles.at(item.tile), lds);
    if (item.steps.size() > 0) patch.multiply(item.steps);
    if (item.parts > 1) {
      patch.store_part(item.slot(item.part));
      if (!arrives_last(params.work, item, lds)) return;
      patch.merge_parts(item);
    }
    block_barrier();
    patch.write();
  });
}

}  // namespace foveal::hip
