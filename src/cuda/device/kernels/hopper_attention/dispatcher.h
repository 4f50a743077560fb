// The warp that takes work from the partitioner, posts it as jobs, and loads each job's queries.
#pragma once

#include "cuda/device/kernels/hopper_attention/rings.h"

namespace foveal::cuda::prefill {

/// Deals in snake order, or from a counter. It draws as late as it can, since the worker that
/// draws should be the one that is free first.
class Dealer {
 public:
  FOVEAL_INLINE Dealer(const Params& params, int worker)
      : params_(params), snake_(worker, params.partition.workers) {}

  FOVEAL_INLINE i32 operator()() {
    const i32 dealt = dealt_++;
    if (params_.dealt_on_demand == 0 || dealt == 0) return snake_();
    i32 ticket = 0;
    if (lane_index() == 0) {
      const Counter counter(params_.counters, params_.counter_tag);
      if (dealt == 1) counter.start();
      // Each unit that is dealt is followed by one draw.
      ticket = counter.draw(params_.partition.units());
    }
    return params_.partition.workers + warp_uniform(ticket);
  }

 private:
  const Params& params_;
  SnakeDealer snake_;
  i32 dealt_ = 0;
};

template <Config kConfig>
FOVEAL_INLINE Coordinates query_box(const Params& params, const Job& job, int group) {
  const i32 query = job.sequence.q_base + job.queries.begin + group * params.warpgroup_queries;
  const i32 batch = params.problem.cu_seqlens_q ? 0 : job.sequence.batch;
  if constexpr (kConfig.q_transposed) return {query, 0, job.head, batch};
  return {0, job.head, query, batch};
}

template <Config kConfig>
FOVEAL_INLINE void load_queries(const Params& params, const Rings<kConfig>& rings, const Job& job,
                                typename Rings<kConfig>::QueryRing& position) {
  const u32 bytes = kConfig.q_transposed ? kConfig.q_shape().bytes()
                                         : kConfig.q_shape().panels() * TileShape::kRowBytes *
                                               params.pack.value * params.warpgroup_queries;
  const bool split = kConfig.merges && job.item.parts > 1;
#pragma unroll 1
  for (int group = 0; group < kConfig.warpgroups; ++group) {
    position.barriers = rings.queries(group).barriers;
    position.wait_emptied();
    if (elect_one()) {
      position.filled().expect(bytes);
      rings.q(group, position.stage)
          .load(params.q, query_box<kConfig>(params, job, group), position.filled(),
                Eviction::first);
      if (!split) position.filled().arrive();
    }
  }
  if (split) {
    // No warpgroup can reach its counters before it has its queries.
    if (lane_index() < kConfig.warps()) merge_counter<kConfig>(params, job.item, lane_index()).start();
    __syncwarp();
    position.barriers = rings.queries(lane_index()).barriers;
    if (lane_index() < kConfig.warpgroups) position.filled().arrive();
  }
  position.advance();
}

template <Config kConfig>
FOVEAL_INLINE void dispatch(const Params& params, const Rings<kConfig>& rings) {
  // With lengths that the host knows, the first job is found while the last kernel still runs.
  if (!params.problem.uniform() || params.dealt_on_demand != 0) wait_for_earlier_kernels();
  const int worker = static_cast<int>(blockIdx.x) / kConfig.cluster;
  const AttentionTiles tiles(params.problem, params.tiling);
  Partition partition = params.partition;
  if constexpr (!kConfig.merges) {
    partition = {.workers = partition.workers, .listed_tiles = tiles.count()};
  }
  WorkQueue<AttentionTiles, WarpLanes> queue(partition, tiles, worker);
  Dealer dealer(params, worker);

  auto jobs = rings.jobs();
  auto queries = rings.queries(0);
  u32 wanted_parity = 0;
  for (WorkItem item; queue.next(item, dealer);) {
    jobs.wait_emptied();
    Job& job = rings.job(jobs.stage);
    if (elect_one()) job.item = item;
    const AttentionTile tile = tiles.at(item.tile);
    if (tile.queries.size() == 0) continue;
    if (elect_one()) {
      const i32 skipped = block_rank<kConfig>() * kConfig.warpgroups * params.warpgroup_queries;
      job.sequence = tile.sequence;
      job.head = tile.head;
      job.kv_head = params.group.quotient(tile.head);
      job.queries = {tile.queries.begin + skipped, tile.queries.end};
      job.top_key = tile.first_key + (item.steps.end - 1) * kConfig.keys;
      job.steps = item.steps.size();
      jobs.filled().arrive();
    }
    __syncwarp();
    jobs.advance();

    // The queries' stage may not be free until they are all but due, so they wait in L2.
    if (lane_index() < kConfig.warpgroups) {
      rings.q(0, 0).prefetch(params.q, query_box<kConfig>(params, job, lane_index()));
    }
    wait_for_earlier_kernels();
    if (job.steps > 0) load_queries(params, rings, job, queries);
    if (params.dealt_on_demand != 0) {
      rings.job_wanted().wait(wanted_parity);
      wanted_parity ^= 1U;
    }
  }
  jobs.wait_emptied();
  if (elect_one()) {
    rings.job(jobs.stage).steps = -1;
    jobs.filled().arrive();
  }
  // The next kernel's wait covers only this one, so this one must outlast the last.
  wait_for_earlier_kernels();
}

}  // namespace foveal::cuda::prefill
