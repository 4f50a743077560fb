// The warp that takes work from the partitioner, posts it as jobs, and loads their steps by TMA.
#pragma once

#include "kernels/matmul/hopper_weights/device/rings.h"
#include "ops/matmul/weights.h"
#include "tile/sm80/work.h"

namespace foveal::cuda::weighing {

/// Keeps the tile whose steps a WorkQueue last asked for, which is that of its last item.
class WatchedGroupTiles : public GroupTiles {
 public:
  FOVEAL_INLINE WatchedGroupTiles(const MatmulProblem& p, const MatmulTiling& tiling)
      : GroupTiles(p, tiling), steps_(tiling.steps) {}

  FOVEAL_INLINE i32 steps(i32 index) const {
    last_ = at(index);
    return last_.rows > 0 ? steps_ : 0;
  }
  FOVEAL_INLINE const GroupTile& last() const { return last_; }

 private:
  i32 steps_;
  mutable GroupTile last_;
};

template <Config kConfig>
class Loader {
 public:
  FOVEAL_INLINE explicit Loader(const Params& params) : params_(params), p_(params.problem) {}

  FOVEAL_INLINE void run() {
    if constexpr (kConfig.grouped) {
      wait_for_earlier_kernels();
      MatmulTiling tiling = params_.tiling;
      tiling.rows = kConfig.rows;  // So that dividing by it is a shift.
      walk(WatchedGroupTiles(p_, tiling));
      tend_groups<WarpLanes>(p_, blockIdx.x, gridDim.x);
    } else {
      walk(MatmulTiles(params_.tiling));
    }
  }

 private:
  using Shared = Rings<kConfig>;

  FOVEAL_INLINE GroupTile tile_of(const WatchedGroupTiles& tiles, int /*index*/) const {
    return tiles.last();
  }
  FOVEAL_INLINE GroupTile tile_of(const MatmulTiles& tiles, int index) const {
    const MatmulTile tile = tiles.at(index);
    return {tile, lesser(kConfig.rows, p_.m - tile.row)};
  }

  template <class Tiles>
  FOVEAL_INLINE void walk(const Tiles& tiles) {
    const SharedWork& work = params_.work;
    const auto worker = static_cast<i32>(blockIdx.x / kConfig.cluster);
    WorkQueue<Tiles, WarpLanes> queue(work.partition, tiles, worker);
    WarpDealer dealer{work, {worker, work.partition.workers}};
    for (WorkItem item; queue.next(item, dealer);) {
      Job job{tile_of(tiles, item.tile), item};
      if (job.at.rows == 0) continue;
      job.at.tile.column += rank_of_block<kConfig>() * kConfig.result_columns();
      wait_for_earlier_kernels();
      post(job);
#pragma unroll 1
      for (int step = item.steps.begin; step < item.steps.end; ++step, steps_.advance()) {
        if ((step - item.steps.begin) % kConfig.burst == 0)
          await_room(lesser(item.steps.end - step, kConfig.burst));
        if (elect_one()) load_step(job.at, step * kConfig.depth());
        __syncwarp();
      }
    }
    post({});
    admit_next_kernel();
  }

  FOVEAL_INLINE void await_room(int steps) const {
    auto last = steps_;
#pragma unroll 1
    for (; steps > 1; --steps) last.advance();
    last.wait_emptied();
  }

  FOVEAL_INLINE void post(const Job& job) {
    jobs_.wait_emptied();
    if (elect_one()) {
      Shared::job(jobs_.stage) = job;
      jobs_.filled().arrive();
    }
    jobs_.advance();
  }

  /// Rows of a that the tile lacks stay as they are: each meets only its own sums.
  FOVEAL_INLINE void load_step(const GroupTile& at, int depth) const {
    const Barrier done = steps_.filled();
    const auto a = Shared::a(steps_.stage);
    const int boxes = ceil_div(at.rows, kConfig.box_rows);
    done.arrive_expecting(kConfig.b_bytes() + boxes * params_.box_rows * a.kShape.used_row_bytes());
    load_weights(at.tile, depth);
#pragma unroll 1
    for (int box = rank_of_block<kConfig>(); box < boxes; box += kConfig.cluster) {
      const int row = box * kConfig.box_rows;
      const Coordinates from{depth, at.tile.row + row, kConfig.grouped ? 0 : at.tile.inner, 0};
      if constexpr (kConfig.cluster > 1) {
        a.template multicast<kConfig.cluster>(params_.a, from, done, Eviction::normal, row);
      } else {
        a.load(params_.a, from, done, Eviction::normal, row);
      }
    }
  }

  FOVEAL_INLINE void load_weights(const MatmulTile& tile, int depth) const {
    const Barrier done = steps_.filled();
    const Eviction eviction = params_.reads_once != 0 ? Eviction::first : Eviction::normal;
    if constexpr (kConfig.b_by_rows) {
      Shared::b(steps_.stage).load(params_.b, {tile.column, depth, tile.inner, 0}, done, eviction);
    } else {
      constexpr int kBoxes = kConfig.gated() ? 4 : 1;
#pragma unroll
      for (int box = 0; box < kBoxes; ++box) {
        const int column = column_in_b<kConfig>(p_, tile, box * Config::kColumns / kBoxes);
        const Coordinates from =
            kConfig.packed()
                ? Coordinates{0, depth / Packing::kRows, column / Packing::kColumns, tile.inner}
                : Coordinates{depth, column, tile.inner, 0};
        tma_load(Shared::b_address(steps_.stage) + box * kConfig.b_bytes() / kBoxes,
                 params_.b.whole, from, done, eviction);
      }
    }
  }

  const Params& params_;
  const MatmulProblem& p_;
  typename Shared::JobRing jobs_ = Shared::jobs();
  typename Shared::StepRing steps_ = Shared::steps();
};

}  // namespace foveal::cuda::weighing
