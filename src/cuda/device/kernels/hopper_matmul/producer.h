// The one thread of a block that loads a and b.
#pragma once

#include "cuda/device/kernels/hopper_matmul/block_work.h"
#include "cuda/device/tile/pipeline.h"
#include "cuda/device/tile/shared_tile.h"

namespace foveal::cuda::matmul {

/// One operand of one tile. If the cluster shares it, the blocks load it for both in turn: whole
/// boxes, unlike halves, put no constraint on the tile's size.
template <TileShape kShape, bool kShared>
class OperandLoader {
 public:
  FOVEAL_INLINE OperandLoader(const TensorMap& map, const Array& array, const MatmulTile& tile,
                              i32 first, bool is_read_once)
      : map_(map),
        first_(first),
        inner_(array.head != 0 ? tile.inner : 0),
        outer_(array.batch != 0 ? tile.outer : 0),
        eviction_(is_read_once ? Eviction::first : Eviction::normal) {}

  FOVEAL_INLINE void load(SharedTile<kShape> to, i32 step, Barrier done) const {
    if constexpr (!kShared) {
      to.load(map_, at(step), done, eviction_);
    } else if (has_turn(step)) {
      to.multicast(map_, at(step), done, 0b11, eviction_);
    }
  }

  FOVEAL_INLINE void prefetch(i32 step) const {
    if (kShared && !has_turn(step)) return;
    Coordinates box = at(step);
#pragma unroll
    for (i32 panel = 0; panel < kShape.panels(); ++panel, box.x += kShape.panel_columns()) {
      tma_prefetch(map_, box);
    }
  }

 private:
  FOVEAL_INLINE static bool has_turn(i32 step) { return ((step ^ blockIdx.x) & 1) == 0; }

  FOVEAL_INLINE Coordinates at(i32 step) const {
    const i32 k = step * kShape.depth;
    if constexpr (kShape.transposed) return {first_, k, inner_, outer_};
    return {k, first_, inner_, outer_};
  }

  const TensorMap& map_;
  i32 first_;
  i32 inner_;
  i32 outer_;
  Eviction eviction_;
};

template <Config kConfig>
struct TileLoader {
  OperandLoader<kConfig.a_shape(), (kConfig.cluster_columns > 1)> a;
  OperandLoader<kConfig.b_shape(), (kConfig.cluster_rows > 1)> b;

  FOVEAL_INLINE TileLoader(const Params& p, const MatmulTile& tile)
      : a(p.a, p.problem.a, tile, tile.row, p.a_is_read_once),
        b(p.b, p.problem.b, tile, tile.column, p.b_is_read_once) {}
};

template <Config kConfig>
FOVEAL_INLINE void produce(const Params& p, u32 shared) {
  const SharedTile<kConfig.a_shape()> a{shared};
  const SharedTile<kConfig.b_shape()> b{shared + kConfig.b_offset()};
  Pipeline<kConfig.stages> ring{shared + kConfig.barriers_offset()};
  const MatmulTiles tiles(p.tiling);
  BlockWork<kConfig> work(p.partition, tiles);
  WorkItem item;
  bool has_item = work.next(item);

  // L2 is coherent, so lines may be sent for even if the kernel ahead has yet to write them. That
  // keeps memory busy across the gap between two launches.
  if (has_item) {
    const TileLoader<kConfig> loader(p, block_tile<kConfig>(p, item.tile, work.rank()));
    const i32 end = lesser(item.steps.end, item.steps.begin + p.prefetched_steps);
#pragma unroll 1
    for (i32 step = item.steps.begin; step < end; ++step) {
      loader.a.prefetch(step);
      loader.b.prefetch(step);
    }
  }
  wait_for_earlier_kernels();
  if (!(p.knob & 1)) admit_next_kernel();

  for (; has_item; has_item = work.next(item)) {
    const TileLoader<kConfig> loader(p, block_tile<kConfig>(p, item.tile, work.rank()));
#pragma unroll 1
    for (i32 step = item.steps.begin; step < item.steps.end; ++step, ring.advance()) {
      ring.wait_emptied();
      ring.filled().arrive_expecting(kConfig.stage_bytes());
      loader.a.load(a[ring.stage], step, ring.filled());
      loader.b.load(b[ring.stage], step, ring.filled());
    }
  }
  if (p.knob & 1) admit_next_kernel();

  // The block must outlive its partner's last arrivals on its barriers.
  if constexpr (kConfig.cluster() > 1) {
#pragma unroll 1
    for (i32 i = 0; i < kConfig.stages; ++i, ring.advance()) ring.wait_emptied();
  }
}

}  // namespace foveal::cuda::matmul
