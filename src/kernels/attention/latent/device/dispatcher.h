// The warp that takes work from the partitioner, and posts it as jobs.
#pragma once

#include "kernels/attention/latent/device/rings.h"
#include "ops/attention/upkeep.h"

namespace foveal::cuda::latent {

/// Stream-K is planned for lengths that may be ragged. If they turn out even, and whole tiles fill
/// the device well enough, sharing them would gain less than their parts cost.
FOVEAL_INLINE bool stays_whole(const Params& params, const WatchedTiles& tiles) {
  constexpr i32 kMostWaves = 8;
  const Partition& partition = params.partition;
  const i32 waves = ceil_div(tiles.count(), partition.workers);
  // Under half of the workers never suffice.
  if (partition.listed_tiles > 0 || waves > kMostWaves || 2 * tiles.count() < partition.workers)
    return false;
  i32 longest = 0;
  i32 total = 0;
#pragma unroll 1
  for (i32 tile = lane_index(); tile < tiles.count(); tile += WarpLanes::kCount) {
    const i32 steps = tiles.steps(tile);
    longest = greater(longest, steps);
    total += steps;
  }
  const i32 share = WarpLanes::sum(total) / partition.workers;
  return waves * __reduce_max_sync(kFullWarp, longest) <= share + share / 16 + params.merge_steps;
}

template <Config kConfig>
FOVEAL_INLINE void dispatch(const Params& params) {
  wait_for_earlier_kernels();
  const AttentionProblem p = for_key_ranges(
      kConfig.scores, with_only_lengths(params.problem, kConfig.packed, kConfig.shifted));
  const auto worker = static_cast<i32>(blockIdx.x / kConfig.cluster);
  const WatchedTiles tiles(p, params.tiling);
  Partition partition = params.partition;
  const bool streams = partition.listed_tiles < tiles.count();
  const bool tells_merge = first_row_of_block<kConfig>() == 0 && lane_index() == 0;
  if (streams && tells_merge) params.split_tiles[worker].rows = 0;
  if (stays_whole(params, tiles)) partition.listed_tiles = tiles.count();

  WorkQueue<WatchedTiles, WarpLanes> queue(partition, tiles, worker);
  SnakeDealer dealer(worker, partition.workers);
  auto jobs = Rings<kConfig>::jobs();
  const auto post = [&](const Job& job) {
    jobs.wait_emptied();
    if (elect_one()) {
      Rings<kConfig>::job(jobs.stage) = job;
      jobs.filled().arrive();
    }
    jobs.advance();
  };
  for (WorkItem item; queue.next(item, dealer);) {
    const AttentionTile& tile = tiles.last();
    const Job job{greater(item.steps.size(), 1),
                  tile.first_key + item.steps.begin * Config::kKeys,
                  tile.queries.size() * params.pack.value,
                  tile.head,
                  tile.queries.begin,
                  item.steps.size() > 0 ? tile.keys : Range{},
                  keys_seen_by_all(p, tile.sequence, tile.queries.begin, tile.queries.end - 1),
                  tile.sequence,
                  item};
    if (job.rows > 0) post(job);
    if (tells_merge && item.part == 0 && (item.parts > 1 || partition.splits.value > 1)) {
      params.split_tiles[item.counter] = job;
    }
  }
  post({});
  do_upkeep<WarpLanes>(p, blockIdx.x, gridDim.x);
}

}  // namespace foveal::cuda::latent
