// The thread of a block that loads a and b, and c if it comes in boxes; and one that prefetches.
#pragma once

#include "kernels/matmul/hopper/device/addends.h"

namespace foveal::cuda::matmul {

/// One operand of one tile. The kSharers blocks that share it, kRankStride ranks apart, take turns
/// to load it for all: whole boxes, unlike slices, put no constraint on the tile's size. What lies
/// past the result's edge is left as it is in the stage: it reaches only sums that are not stored.
/// With a kGateRun, it takes so many of its rows from each half in turn.
template <TileShape kShape, u32 kSharers, u32 kRankStride, i32 kGateRun>
class OperandLoader {
 public:
  /// The tile has the operand's rows or columns from `first` on, out of `extent`.
  FOVEAL_INLINE OperandLoader(const MatmulOperand& operand, const Array& array,
                              const MatmulTile& tile, i32 first, i32 extent)
      : size_(clamped((extent - first) * (kGateRun > 0 ? 2 : 1), 0, kShape.extent)),
        map_(kShape.transposed || size_ == kShape.extent ? operand.map : operand.edge_map),
        first_(first),
        inner_(array.head != 0 ? tile.inner : 0),
        outer_(array.batch != 0 ? tile.outer : 0),
        eviction_(operand.is_streamed != 0 ? Eviction::first : Eviction::normal) {}

  FOVEAL_INLINE u32 step_bytes() const {
    return (kShape.transposed ? round_up(size_, kShape.panel_columns()) : size_) * kShape.depth * 2;
  }

  FOVEAL_INLINE void load(SharedTile<kShape> to, i32 step, Barrier done, u32 turn) const {
    const u32 place = rank_in_cluster() / kRankStride % kSharers;
    if (turn % kSharers != place) return;
    for_boxes(step, [&](i32 panel, Coordinates box) {
      if constexpr (kSharers > 1) {
        constexpr u32 kFirstSet = ((1U << kSharers * kRankStride) - 1) / ((1U << kRankStride) - 1);
        tma_multicast(to.row_address(panel, 0), map_, box, done,
                      kFirstSet << (rank_in_cluster() - place * kRankStride), eviction_);
      } else {
        tma_load(to.row_address(panel, 0), map_, box, done, eviction_);
      }
    });
  }

  FOVEAL_INLINE void prefetch(i32 step) const {
    for_boxes(step, [&](i32 /*panel*/, Coordinates at) { tma_prefetch(map_, at, eviction_); });
  }

 private:
  template <class Visit>
  FOVEAL_INLINE void for_boxes(i32 step, Visit visit) const {
    const i32 k = step * kShape.depth;
#pragma unroll
    for (i32 panel = 0; panel < kShape.panels(); ++panel) {
      const i32 x = panel * kShape.panel_columns();
      if (size_ <= (kShape.transposed ? x : 0)) return;
      if constexpr (kGateRun > 0) {
        visit(panel, Coordinates{k + x, 0, 0, first_ / kGateRun});
      } else {
        visit(panel, kShape.transposed ? Coordinates{first_ + x, k, inner_, outer_}
                                       : Coordinates{k + x, first_, inner_, outer_});
      }
    }
  }

  i32 size_;
  const TensorMap& map_;
  i32 first_;
  i32 inner_;
  i32 outer_;
  Eviction eviction_;
};

template <Config kConfig>
struct TileLoader {
  OperandLoader<kConfig.a_shape(), kConfig.cluster_columns, kConfig.cluster_rows,
                kConfig.transposed ? kConfig.gate_run() : 0>
      a;
  OperandLoader<kConfig.b_shape(), kConfig.cluster_rows, 1,
                kConfig.transposed ? 0 : kConfig.gate_run()>
      b;

  FOVEAL_INLINE TileLoader(const Params& p, const MatmulTile& tile)
      : a(p.a, p.problem.a, tile, tile.row, p.problem.m),
        b(p.b, p.problem.b, tile, tile.column, p.problem.n) {}
};

/// Which stretch of k this block takes as the i-th step of an item.
template <Config kConfig>
FOVEAL_INLINE i32 step_of(const WorkItem& item, i32 i) {
  return (item.steps.begin + i) * kConfig.cluster_depth + layer_in_cluster<kConfig>();
}

/// 1 once the kernel ahead has ended. It is only a hint, so nothing orders it.
template <Config kConfig>
FOVEAL_INLINE volatile u32& has_started(u32 shared) {
  return in_shared<u32>(shared + kConfig.started_offset());
}

/// Sends for the block's first steps, the blocks that share an operand taking them in turn. L2 is
/// coherent, so this is safe even if the kernel ahead has yet to write them, and it keeps memory
/// busy across the gap between two launches. After that it would only hold up the real loads.
template <Config kConfig>
FOVEAL_INLINE void prefetch(const Params& p, u32 shared) {
  const MatmulTiles tiles(p.tiling);
  WorkItem item;
  if (!BlockWork<kConfig>(p, tiles).next(item)) return;
  const MatmulTile tile = block_tile<kConfig>(p, item.tile, blockIdx.x);
  const TileLoader<kConfig> loader(p, tile);
  const i32 steps = lesser(item.steps.size(), p.prefetched_steps);
  // If the kernel ahead has ended already, the real loads go first.
  __nanosleep(200);
  i32 for_a = p.a.sharers.remainder(tile.column / kConfig.result_columns());
  i32 for_b = p.b.sharers.remainder(tile.row / kConfig.result_rows());
#pragma unroll 1
  while (lesser(for_a, for_b) < steps && has_started<kConfig>(shared) == 0) {
    if (for_a <= for_b) {
      loader.a.prefetch(step_of<kConfig>(item, for_a));
      for_a += p.a.sharers.value;
    } else {
      loader.b.prefetch(step_of<kConfig>(item, for_b));
      for_b += p.b.sharers.value;
    }
  }
}

template <Config kConfig>
FOVEAL_INLINE void produce(const Params& p, u32 shared) {
  using C = StagedC<kConfig>;
  const SharedTile<kConfig.a_shape()> a{shared};
  const SharedTile<kConfig.b_shape()> b{shared + kConfig.b_offset()};
  Pipeline<kConfig.stages> ring{shared + kConfig.barriers_offset()};
  const MatmulTiles tiles(p.tiling);
  BlockWork<kConfig> work(p, tiles);
  for (WorkItem item; work.next(item);) {
    const MatmulTile tile = block_tile<kConfig>(p, item.tile, blockIdx.x);
    const TileLoader<kConfig> loader(p, tile);
    wait_for_earlier_kernels();
    has_started<kConfig>(shared) = 1;
    // The merge loads nothing until this kernel has ended, so it may as well be ready.
    if constexpr (kConfig.merge == MatmulMerge::second_launch) admit_next_kernel();
#pragma unroll 1
    for (i32 i = 0; i < item.steps.size(); ++i, ring.advance()) {
      const i32 step = step_of<kConfig>(item, i);
      ring.wait_emptied();
      ring.filled().arrive_expecting(loader.a.step_bytes() + loader.b.step_bytes());
      loader.a.load(a[ring.stage], step, ring.filled(), i);
      loader.b.load(b[ring.stage], step, ring.filled(), i);
      if constexpr (C::kStages > 0) C::prefetch(p, tile, item.steps.size() - i);
    }
#pragma unroll 1
    for (i32 part = 0; part < C::kStages; ++part, ring.advance()) {
      ring.wait_emptied();
      C::load(p, tile, part, shared, ring);
    }
    if constexpr (!kConfig.persistent) break;
  }
  // Any sooner, and the next kernel's prefetches would compete with these loads.
  admit_next_kernel();

  // The block must outlive its partners' last arrivals on its barriers.
  if constexpr (kConfig.cluster_tiles() > 1) {
#pragma unroll 1
    for (i32 i = 0; i < kConfig.stages; ++i, ring.advance()) ring.wait_emptied();
  }
}

}  // namespace foveal::cuda::matmul
