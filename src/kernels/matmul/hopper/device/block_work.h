// What one block of the Hopper matmul kernel works on, and the registers that hold its sums.
#pragma once

#include "kernels/matmul/hopper/config.h"
#include "tile/sm80/lanes.h"
#include "tile/sm90/ptx/cluster.h"
#include "tile/sm90/ptx/wgmma.h"

namespace foveal::cuda::matmul {

using Config = HopperMatmulConfig;
using Params = HopperMatmulParams;

/// A warpgroup's share of a tile.
template <Config kConfig>
using Sums = Accumulator<kConfig.columns>[kConfig.row_blocks()];
template <Config kConfig>
using Results = Accumulator<kConfig.result_columns()>[kConfig.result_blocks()];

FOVEAL_INLINE i32 thread_in_warpgroup() { return threadIdx.x % kWarpgroupThreads; }

/// Where register 0 of a warpgroup's thread lies, in the 64 rows from `block` on.
FOVEAL_INLINE MatmulTile first_element(MatmulTile block, i32 thread) {
  block.row += thread / 32 * 16 + thread % 32 / 4;
  block.column += thread % 4 * 2;
  return block;
}

/// A cluster's ranks count down its tiles, then across them, then through its layers.
template <Config kConfig>
FOVEAL_INLINE i32 tile_in_cluster() {
  return blockIdx.x % kConfig.cluster_tiles();
}

template <Config kConfig>
FOVEAL_INLINE i32 layer_in_cluster() {
  return blockIdx.x / kConfig.cluster_tiles() % kConfig.cluster_depth;
}

/// Where the tile of block `rank` starts, within its cluster's tile number `tile`.
template <Config kConfig>
FOVEAL_INLINE MatmulTile block_tile(const Params& p, i32 tile, u32 rank) {
  MatmulTile at = MatmulTiles(p.tiling).at(tile);
  at.row += rank % kConfig.cluster_rows * kConfig.result_rows();
  at.column += rank / kConfig.cluster_rows % kConfig.cluster_columns * kConfig.result_columns();
  return at;
}

/// Every role of every block in a cluster walks its own copy, and so sees the same items.
template <Config kConfig>
class BlockWork {
 public:
  FOVEAL_INLINE BlockWork(const Params& p, const MatmulTiles& tiles)
      : partition_(p.partition),
        tiles_(tiles),
        queue_(p.partition, tiles, worker(p)),
        dealer_(worker(p), p.partition.workers),
        layer_steps_(ceil_div(ceil_div(p.problem.k, kConfig.depth) - layer_in_cluster<kConfig>(),
                              kConfig.cluster_depth)) {}

  FOVEAL_INLINE bool next(WorkItem& item) {
    if constexpr (kConfig.merge == MatmulMerge::none) {
      // Whole tiles need none of the queue's registers.
      item.tile = dealer_();
      item.steps = {0, kConfig.cluster_depth > 1 ? layer_steps_ : tiles_.steps(item.tile)};
      return item.tile < partition_.listed_tiles;
    } else if constexpr (kConfig.merge == MatmulMerge::second_launch) {
      // Nor do these parts, which are all listed. One with no steps is stored, but never read.
      const i32 unit = dealer_();
      item.tile = tiles_.run_length().remainder(unit);
      item.part = tiles_.run_length().quotient(unit);
      item.parts = partition_.splits.value;
      item.first_slot = item.slot_base = item.tile * item.parts;
      const i32 steps = tiles_.steps(item.tile);
      item.steps = {partition_.cut(steps, item.part), partition_.cut(steps, item.part + 1)};
      return item.part < item.parts;
    } else {
      // Neighbours get the same part of neighbouring tiles, so that they fetch the same boxes.
      auto deal = [&] {
        const i32 turn = dealer_();
        if (partition_.splits.value == 1 || turn >= partition_.pieces()) return turn;
        const Divisor tiles = tiles_.run_length();
        return tiles.remainder(turn) * partition_.splits.value + tiles.quotient(turn);
      };
      return queue_.next(item, deal);
    }
  }

  /// Whether next() would return false.
  FOVEAL_INLINE bool is_done() const {
    if constexpr (!kConfig.persistent) return true;
    BlockWork rest = *this;
    WorkItem item;
    return !rest.next(item);
  }

 private:
  FOVEAL_INLINE static i32 worker(const Params& p) {
    return kConfig.cluster() > 1 ? p.worker_of_cluster[blockIdx.x / kConfig.cluster()] : blockIdx.x;
  }

  const Partition& partition_;
  const MatmulTiles& tiles_;
  WorkQueue<MatmulTiles> queue_;
  SnakeDealer dealer_;
  i32 layer_steps_;  ///< Without any past k, which TMA would be slow to fill with zeros.
};

}  // namespace foveal::cuda::matmul
