// A warpgroup that multiplies its rows of each tile, and writes them.
#pragma once

#include "kernels/matmul/hopper/device/activate.h"
#include "kernels/matmul/hopper/device/addends.h"
#include "kernels/matmul/hopper/device/box_writer.h"
#include "kernels/matmul/hopper/device/lane_view.h"
#include "kernels/matmul/hopper/device/parts.h"
#include "tile/sm90/product.h"

namespace foveal::cuda::matmul {

template <Config kConfig>
class Consumer {
 public:
  FOVEAL_INLINE Consumer(const Params& p, u32 shared, i32 warpgroup)
      : p_(p),
        shared_(shared),
        warpgroup_(warpgroup),
        ring_{shared + kConfig.barriers_offset()},
        boxes_(p, shared, warpgroup) {}

  FOVEAL_INLINE void run() {
    const MatmulTiles tiles(p_.tiling);
    BlockWork<kConfig> work(p_, tiles);
    if (kConfig.stores_boxes() && threadIdx.x == 0) {
      prefetch_map(p_.out);
      prefetch_map(p_.narrow_out);
    }
    wait_for_earlier_kernels();
    for (WorkItem item; work.next(item);) {
      const Part<kConfig> part(p_, item, warpgroup_);
      const bool merges = kMergesHere && item.parts > 1;
      if (merges) part.announce();
      if constexpr (kHasBias) bias_.fetch(p_.problem, start_of(item));
      Sums<kConfig> sums;
      multiply_steps(sums, item.steps.size());

      if constexpr (kConfig.merge == MatmulMerge::second_launch) {
        part.store(sums);
      } else {
        const bool is_last = work.is_done();
        // Before a merge, which not every warpgroup comes back from.
        if (kMergesHere && is_last) wait_for_idle_stages();
        if constexpr (kConfig.cluster_depth > 1) {
          if (!merge_in_cluster<kConfig>(sums, shared_, warpgroup_)) return;
        }
        if (merges && !part.merge(sums)) continue;
        scale_and_add(sums);
        if (!kMergesHere && is_last) wait_for_idle_stages();
        if constexpr (kConfig.gated()) {
          Results<kConfig> results;
          gate<kConfig>(results, sums);
          write(results, start_of(item), is_last);
        } else {
          write(sums, start_of(item), is_last);
        }
      }
      if constexpr (!kConfig.persistent) break;
    }
    if constexpr (kConfig.stores_boxes()) boxes_.drain();
  }

 private:
  using Consumers = NamedBarrier<kConfig.warpgroups() * kWarpgroupThreads>;
  using Turn = NamedBarrier<2 * kWarpgroupThreads>;

  static constexpr bool kHasBias = kConfig.bias_length() > 0;
  static constexpr bool kMergesHere =
      kConfig.merge == MatmulMerge::in_order || kConfig.merge == MatmulMerge::in_any_order;
  /// By this step of a tile, the boxes of the one before have left their buffers.
  static constexpr i32 kStepForHeldBoxes = 3;
  /// The warpgroups take a tile's last steps one after the other, so that one's result leaves while
  /// the next multiplies. One that waits for its turn holds the stage before those steps too. With
  /// c in the stages, the first would only wait for the last to make room for it.
  static constexpr bool kEndsInTurn =
      kConfig.warpgroups() > 1 && kConfig.cluster_depth == 1 && !is_boxes(kConfig.c_access);
  static constexpr i32 kStepsInTurn = lesser(kConfig.stages - 1, 3);

  FOVEAL_INLINE bool ends_tiles() const { return warpgroup_ + 1 == kConfig.warpgroups(); }

  /// For the last tile's boxes. Layers need not wait, since they meet to merge.
  FOVEAL_INLINE void wait_for_idle_stages() const {
    if constexpr (!kConfig.stores_boxes() || kConfig.cluster_depth > 1) return;
    kConfig.ends_in_own_rows() ? NamedBarrier<kWarpgroupThreads>{1U + warpgroup_}.sync()
                               : Consumers{4}.sync();
  }

  FOVEAL_INLINE void multiply_steps(Sums<kConfig>& sums, i32 steps) {
    const auto a =
        SharedTile<kConfig.a_shape()>{shared_}.from(warpgroup_ * kConfig.warpgroup_rows());
    const SharedTile<kConfig.b_shape()> b{shared_ + kConfig.b_offset()};
    Barrier previous{};
    // The first step overwrites the sums. Yet ptxas spills in a loop over items unless they are set
    // here, and serialises wgmma outside such a loop if they are.
    if (kConfig.persistent || steps == 0) {
#pragma unroll
      for (auto& block : sums) block.fill(0);
    }
    if (steps == 0) return send_held_boxes();
    // With more steps than stages, no warpgroup can end two tiles before another has ended one.
    const bool takes_turns = kEndsInTurn && steps > kConfig.stages;
    const i32 yielding_step = takes_turns && warpgroup_ > 0 ? steps - kStepsInTurn : -1;
#pragma unroll 1
    for (i32 step = 0; step < steps; ++step, ring_.advance()) {
      if (kEndsInTurn && step == yielding_step) Turn{4U + warpgroup_}.sync();
      ring_.wait_filled();
      pin(sums);
      wgmma_fence();
#pragma unroll
      for (i32 block = 0; block < kConfig.row_blocks(); ++block) {
        multiply(sums[block], a[ring_.stage].from(block * Config::kBlockRows), b[ring_.stage],
                 step > 0);
      }
      wgmma_commit();
      wgmma_wait<1>();
      pin(sums);
      if (step > 0) release(previous);
      previous = ring_.emptied();
      if (step == kStepForHeldBoxes) send_held_boxes();
    }
    if (takes_turns && !ends_tiles()) Turn{5U + warpgroup_}.arrive();
    wgmma_wait<0>();
    pin(sums);
    release(previous);
    send_held_boxes();
  }

  FOVEAL_INLINE static void pin(Sums<kConfig>& sums) {
#pragma unroll
    for (auto& block : sums) block.pin();
  }

  FOVEAL_INLINE void release(Barrier emptied) const {
    if constexpr (kConfig.warpgroup_arrivals() == 1) {
      NamedBarrier<kWarpgroupThreads>{1U + warpgroup_}.sync();
      if (lane_index() % 4 != thread_in_warpgroup() / 32) return;
    }
    if (lane_index() >= kConfig.cluster_tiles()) return;
    if constexpr (kConfig.cluster_tiles() > 1) {
      emptied.arrive_in(layer_in_cluster<kConfig>() * kConfig.cluster_tiles() + lane_index());
    } else {
      emptied.arrive();
    }
  }

  FOVEAL_INLINE void send_held_boxes() {
    if constexpr (kConfig.stores_boxes()) boxes_.send_held();
  }

  /// Where this warpgroup's rows of the item's tile start.
  FOVEAL_INLINE MatmulTile start_of(const WorkItem& item) const {
    MatmulTile at = block_tile<kConfig>(p_, item.tile, blockIdx.x);
    at.row += warpgroup_ * (kConfig.result_rows() / kConfig.warpgroups());
    return at;
  }

  /// The epilogue's first half, and its second if c comes through the ring.
  FOVEAL_INLINE void scale_and_add(Sums<kConfig>& sums) {
    const MatmulProblem& problem = p_.problem;
    if constexpr (kHasBias) {
      bias_.apply(sums, Epilogue::of(problem), shared_, warpgroup_);
    } else {
#pragma unroll
      for (auto& block : sums) begin_epilogue<Scalar::none>(block, problem);
    }
    if constexpr (is_boxes(kConfig.c_access)) {
#pragma unroll
      for (i32 part = 0; part < StagedC<kConfig>::kStages; ++part, ring_.advance()) {
        ring_.wait_filled();
        StagedC<kConfig>::add(sums, Epilogue::of(problem), part, shared_, ring_.stage, warpgroup_);
        fence_async_proxy();
        __syncwarp();
        release(ring_.emptied());
      }
    }
  }

  FOVEAL_INLINE void write(Results<kConfig>& sums, const MatmulTile& at, bool stages_are_idle) {
    MatmulTile first = first_element(at, thread_in_warpgroup());
    if constexpr (kConfig.keeps_upper_row()) first.row -= thread_in_warpgroup() / 32 * 8;
#pragma unroll
    for (auto& block : sums) {
      if constexpr (kConfig.c != Scalar::none && !is_boxes(kConfig.c_access)) {
        add_c<kConfig>(block, p_.problem, first);
      }
      if constexpr (!kConfig.gated()) activate<kConfig>(block);
      if constexpr (!kConfig.stores_boxes()) {
        store_from_registers<kConfig>(block, p_.problem, first);
      }
      first.row += Config::kBlockRows;
    }
    if constexpr (kConfig.stores_boxes()) boxes_.write(sums, at, stages_are_idle);
  }

  const Params& p_;
  u32 shared_;
  i32 warpgroup_;
  Pipeline<kConfig.stages> ring_;
  BoxWriter<kConfig> boxes_;
  StagedBias<kConfig> bias_;
};

}  // namespace foveal::cuda::matmul
