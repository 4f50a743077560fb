// The warp that walks the worker's queue, an item ahead of the others, so that none of them waits
// for a length or a query.
#pragma once

#include "kernels/attention/decode/device/lengths.h"
#include "kernels/attention/decode/device/merge.h"
#include "kernels/attention/decode/device/queries.h"
#include "ops/attention/upkeep.h"
#include "tile/sm80/counter.h"
#include "tile/sm80/lanes.h"
#include "tile/sm80/ptx/fences.h"
#include "tile/sm90/ptx/cluster.h"

namespace foveal::cuda::decoding {

/// The problem, with what this build lacks absent for the compiler too. The queue looks tiles up in
/// many places, and a short launch cannot afford the code for every kind of length in each.
template <DecodeConfig kConfig>
FOVEAL_INLINE AttentionProblem as_built(AttentionProblem p) {
  if constexpr (!kConfig.indexed) p.kv_lens = p.page_table = {};
  return for_key_ranges(kConfig.scores, with_only_lengths(p, kConfig.packed, kConfig.shifted));
}

/// The worker's items that have anything to write.
class Items {
 public:
  FOVEAL_INLINE Items(const DecodeParams& params, const Partition& partition,
                      const WatchedTiles& tiles)
      : params_(params),
        tiles_(tiles),
        queue_(partition, tiles, blockIdx.x),
        dealer_(blockIdx.x, partition.workers) {}

  FOVEAL_INLINE DecodeItem next(const AttentionProblem& p) {
    DecodeItem item{};
    while (item.rows == 0 && queue_.next(item.work, dealer_)) {
      const AttentionTile& tile = tiles_.last();
      item.sequence = tile.sequence;
      item.keys = tile.keys;
      item.common_keys =
          keys_seen_by_all(p, tile.sequence, tile.queries.begin, tile.queries.end - 1);
      item.head = tile.head;
      item.kv_head = params_.group.quotient(tile.head);
      item.first_query = tile.queries.begin;
      item.rows = tile.queries.size() * params_.pack.value;
      item.first_key = tile.first_key + item.work.steps.begin * params_.tiling.step_keys.value;
    }
    return item;
  }

 private:
  const DecodeParams& params_;
  const WatchedTiles& tiles_;
  WorkQueue<WatchedTiles, WarpLanes> queue_;
  SnakeDealer dealer_;
};

/// Those that the item will arrive on, if any.
template <DecodeConfig kConfig>
FOVEAL_INLINE void start_counters(const DecodeParams& params, const WorkItem& work) {
  const int lane = lane_index();
  bool arrives = work.parts > 1 && lane == 0;
  int counter = work.counter;
  if constexpr (kConfig.cluster_merge) {
    const ClusterPlace place(work);
    arrives = place.count > 1 && lane < place.kSize && lane % place.parts == place.rank;
    counter = counter * place.kSize + lane;
  }
  if (arrives) Counter(params.counters + counter, params.counter_tag).start();
}

template <DecodeConfig kConfig>
FOVEAL_INLINE void prepare_item(const DecodeParams& params, const DecodeItem& item,
                                const ItemSlot<kConfig>& slot) {
  const AttentionProblem& p = params.problem;
  start_query_copies(params, item, slot);
  if constexpr (kConfig.prefixed) start_prefix_copies(params, item, slot);
  float v_scale = 1;
  if (kConfig.scales && !kConfig.token_scales && p.v_scale) {
    v_scale = load(p.v_scale, p.v_scale.offset(item.sequence.batch, item.kv_head, 0));
  }
#pragma unroll 1
  for (int row = lane_index(); row < kConfig.rows; row += 32) {
    DecodeRow described = describe_row<kConfig>(params, item, row);
    described.v_scale = v_scale;
    slot.rows()[row] = described;
  }
  start_counters<kConfig>(params, item.work);
  if constexpr (kConfig.quantised()) {
    wait_for_copies<0>();
    __syncwarp();
    convert_queries(slot);
  }
}

template <DecodeConfig kConfig>
FOVEAL_INLINE void start_after_earlier_kernel() {
  wait_for_earlier_kernels();
  // The earlier kernel may have written the lengths: drop what L1 has kept of them.
  if constexpr (kConfig.indexed) refresh_l1();
}

template <DecodeConfig kConfig>
FOVEAL_INLINE void schedule(const DecodeParams& params) {
  const AttentionProblem given = as_built<kConfig>(params.problem);
  WatchedTiles tiles(given, kConfig.mixed ? params.divided->tiling : params.tiling,
                     kConfig.mixed      ? TileList::listed
                     : kConfig.prefixed ? TileList::after_prefix
                                        : TileList::any);
  const Partition& partition = kConfig.mixed ? params.divided->partition : params.partition;
  const Lengths<kConfig> lengths(given, partition, tiles);
  ItemSlot<kConfig> slot;
  if constexpr (kConfig.indexed) lengths.read();
  // One loop serves the guess and the real walk, so that the second finds its code in the cache.
  for (bool guessing = kConfig.overlaps;;) {
    for (Items items(params, partition, tiles);; slot.advance()) {
      const DecodeItem item = items.next(given);
      if (kConfig.indexed && guessing) {
        start_after_earlier_kernel<kConfig>();
        guessing = false;
        if (lengths.read()) break;
      }
      slot.wait_emptied();
      if (lane_index() == 0) {
        slot.item() = item;
        slot.posted().arrive();
      }
      if (!kConfig.indexed && guessing) start_after_earlier_kernel<kConfig>();
      guessing = false;
      if (item.rows > 0) prepare_item(params, item, slot);
      arrive_after_copies(slot.filled().address);
      slot.filled().arrive();
      if (item.rows > 0 && !kConfig.cluster_merge) continue;
      if constexpr (kConfig.indexed)
        do_upkeep<WarpLanes>(given, blockIdx.x, kConfig.mixed ? partition.workers : gridDim.x);
      if constexpr (kConfig.prefixed)
        audit_prefix<WarpLanes>(given, params.page_size, blockIdx.x, gridDim.x);
      return wait_for_copies<0>();
    }
  }
}

}  // namespace foveal::cuda::decoding
