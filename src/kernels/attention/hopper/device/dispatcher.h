// The warp that takes work from the partitioner, posts it as jobs, and loads each job's queries.
#pragma once

#include "kernels/attention/hopper/device/rings.h"
#include "ops/attention/function_blocks.h"
#include "ops/attention/upkeep.h"

namespace foveal::cuda::prefill {

/// Deals the first rounds in snake order, and the rest from a counter.
template <Config kConfig>
class Dealer {
 public:
  FOVEAL_INLINE Dealer(const Params& params, const Partition& partition, int worker)
      : params_(params), partition_(partition), snake_(worker, partition.workers) {}

  /// Whether the next piece comes from the counter.
  FOVEAL_INLINE bool draws() const { return round_ >= params_.snake_rounds; }

  FOVEAL_INLINE i32 operator()() {
    const i32 late_round = round_++ - params_.snake_rounds;
    if (late_round < 0) return snake_();
    wait_for_inputs<kConfig>();
    const Partition& partition = partition_;
    const i32 dealt = params_.snake_rounds * partition.workers;
    i32 ticket = 0;
    if (lane_index() == 0) {
      const Counter counter(params_.counters, params_.counter_tag);
      if (late_round == 0) counter.start();
      // One draw follows each piece, from the snake's last round on.
      ticket = counter.draw(partition.pieces() - dealt + partition.workers);
    }
    return dealt + warp_uniform(ticket);
  }

 private:
  const Params& params_;
  const Partition& partition_;
  SnakeDealer snake_;
  i32 round_ = 0;
};

/// Scales that are the same for every token, if there are any.
FOVEAL_INLINE float scale_of(const Array& scales, i32 batch, i32 head) {
  return scales ? load(scales, scales.offset(batch, head, 0)) : 1.0F;
}

/// Those of `steps` that reach the keys which the scan of mask_mod left to the tile.
template <Config kConfig>
FOVEAL_INLINE Range scanned_steps(const Params& params, const AttentionTile& tile, Range steps) {
  const Array& blocks = params.problem.mask_blocks;
  constexpr int kRows = 8;  // Of blocks: more than any tile touches.
  const i32 query =
      lesser(tile.queries.begin + lane_index() % kRows * kMaskBlock, tile.queries.end - 1);
  const int heads = blocks.head != 0 ? params.pack.value : 1;
  Range keys{kOpen, 0};
  for (int head = lane_index() / kRows; head < heads; head += WarpLanes::kCount / kRows) {
    const Range own = admitted_keys(blocks, tile.sequence.batch, tile.head + head, query);
    keys = {lesser(keys.begin, own.begin), greater(keys.end, own.end)};
  }
  keys = WarpLanes::hull_of(keys);
  steps = intersection(steps, {(keys.begin - tile.first_key) / kConfig.keys,
                               ceil_div(greater(keys.end - tile.first_key, 0), kConfig.keys)});
  return steps.size() > 0 ? steps : Range{};
}

template <Config kConfig>
FOVEAL_INLINE void describe_tile(const Params& params, const AttentionTile& tile, Job& job) {
  job.sequence = tile.sequence;
  job.head = tile.head;
  job.kv_head = params.group.quotient(tile.head);
  job.queries = tile.queries;
  job.keys = tile.keys;
  job.top_key = tile.first_key + (job.item.steps.end - 1) * kConfig.keys;
  if constexpr (kConfig.scaled()) {
    const AttentionProblem& p = params.problem;
    const i32 batch = tile.sequence.batch;
    const auto of_cache = [&](const Array& scales) {
      return kConfig.token_scales ? 1.0F : scale_of(scales, batch, job.kv_head);
    };
    job.product_scale = scale_of(p.q_scale, batch, job.head) * of_cache(p.k_scale);
    job.value_scale = of_cache(p.v_scale);
  }
}

template <Config kConfig>
FOVEAL_INLINE int steps_to_run(const Params& params, Job& job) {
  if constexpr (kConfig.skips_steps) {
    int steps = 0;
#pragma unroll 1
    for (int word = 0; 32 * word < job.item.steps.size(); ++word) {
      const StepBits bits = read_step_bits<kConfig>(params, job, 32 * word);
      if (word < Job::kKeptBits && lane_index() == 0) job.step_bits[word] = bits;
      steps += __popc(bits.admitted);
    }
    return steps;
  } else {
    return job.item.steps.size();
  }
}

template <Config kConfig>
FOVEAL_INLINE Share share_of(const Params& params, const Job& job, int steps, int group) {
  const int row_group = group % kConfig.row_groups;
  const i32 first = job.queries.begin + row_group * params.warpgroup_queries;
  const Range queries{first, lesser(first + params.warpgroup_queries, job.queries.end)};
  const AttentionProblem p = for_key_ranges(kConfig.scores, params.problem);
  const Range seen = keys_seen_by_any(p, job.sequence, first, queries.end - 1);
  const Range open = keys_seen_by_all(p, job.sequence, first, queries.end - 1);
  const i32 top_key = job.top_key + group / kConfig.row_groups * kConfig.own_keys();
  int idle = kConfig.skips_steps ? 0 : greater(top_key + kConfig.keys - seen.end, 0) / kConfig.keys;
  if (queries.size() == 0 || seen.size() == 0 || idle > steps) idle = steps;
  return {steps,
          idle,
          top_key - idle * kConfig.keys,
          seen.end,
          {open.begin, open.end - kConfig.own_keys() + 1},
          queries};
}

template <Config kConfig>
FOVEAL_INLINE Coordinates query_box(const Params& params, const Job& job, int row_group) {
  const i32 query = job.sequence.q_base + job.shares[row_group].queries.begin;
  const i32 batch = !kConfig.uniform && params.problem.cu_seqlens_q ? 0 : job.sequence.batch;
  if constexpr (kConfig.q_transposed) return {query, 0, job.head, batch};
  return {0, job.head, query, batch};
}

template <Config kConfig>
FOVEAL_INLINE void load_queries(const Params& params, const Rings<kConfig>& rings, const Job& job,
                                typename Rings<kConfig>::QueryRing& position, bool first) {
  const int rows =
      kConfig.q_transposed ? kConfig.head_dim : params.pack.value * params.warpgroup_queries;
  const u32 bytes = rows * kConfig.q_shape().used_row_bytes();
  const bool split = kConfig.merges && job.item.parts > 1;
#pragma unroll 1
  for (int group = 0; group < kConfig.row_groups; ++group) {
    position = position.on(rings.queries(group));
    position.wait_emptied();
    if (elect_one()) {
      if (job.shares[group].idle_steps < job.shares[group].steps || kConfig.key_groups > 1) {
        position.filled().expect(bytes);
        rings.q(group, position.stage)
            .load(params.q, query_box<kConfig>(params, job, group), position.filled(),
                  Eviction::first);
      }
      if (!split) position.filled().arrive();
    }
    __syncwarp();
    if (first && group == 0) rings.first_queries_sent().arrive();
  }
  if (split) {
    // No warpgroup can reach its counters before it has its queries.
    if (lane_index() < kConfig.row_warps()) {
      merge_counter<kConfig>(params, job.item, lane_index()).start();
    }
    __syncwarp();
    if (lane_index() < kConfig.row_groups)
      position.on(rings.queries(lane_index())).filled().arrive();
  }
  position.advance();
}

template <Config kConfig>
FOVEAL_INLINE void post_jobs(const Params& params, const Rings<kConfig>& rings,
                             const AttentionTiling& tiling, const Partition& given,
                             typename Rings<kConfig>::JobRing& jobs) {
  const int worker = static_cast<int>(blockIdx.x);
  const AttentionProblem p = for_key_ranges(kConfig.scores, params.problem);
  const WatchedTiles tiles(p, tiling,
                           kConfig.mixed != 0 ? TileList::listed
                           : kConfig.uniform  ? TileList::uniform
                                              : TileList::any);
  const Partition whole{.workers = given.workers, .listed_tiles = tiles.count()};
  WorkQueue<WatchedTiles, WarpLanes> queue(kConfig.merges ? given : whole, tiles, worker);
  Dealer<kConfig> dealer(params, given, worker);

  auto queries = rings.queries(0);
  bool first = true;
  u32 notices = 0;
  for (WorkItem item; queue.next(item, dealer);) {
    if (tiles.last().queries.size() == 0) continue;
    if constexpr (kConfig.scans_function()) {
      item.steps = scanned_steps<kConfig>(params, tiles.last(), item.steps);
    }
    if (!first) jobs.wait_emptied();
    Job& job = rings.job(jobs.stage);
    if (lane_index() == 0) {
      job.item = item;
      describe_tile<kConfig>(params, tiles.last(), job);
    }
    __syncwarp();
    const int steps = steps_to_run<kConfig>(params, job);
    if (lane_index() < kConfig.warpgroups()) {
      job.shares[lane_index()] = share_of<kConfig>(params, job, steps, lane_index());
    }
    __syncwarp();
    // The worker that draws should be the one that is free first, so it draws as late as it can.
    const bool holds_back = dealer.draws() && steps > kNoticeSteps<kConfig>;
    if (elect_one()) {
      job.wants_notice = holds_back;
      jobs.filled().arrive();
    }
    jobs.advance();

    // The queries' stage may not be free until they are all but due, so they wait in L2.
    if (!first && kConfig.q_stages < 3 && lane_index() < kConfig.row_groups) {
      rings.q(0, 0).prefetch(params.q, query_box<kConfig>(params, job, lane_index()));
    }
    wait_for_inputs<kConfig>();
    load_queries(params, rings, job, queries, first);
    first = false;
    if (holds_back) rings.job_wanted().wait(notices++ % 2);
  }
}

template <Config kConfig>
FOVEAL_INLINE void dispatch(const Params& params, const Rings<kConfig>& rings) {
  // If it takes no reading of memory, the first job is found while the last kernel still runs.
  const bool uniform = kConfig.uniform || params.problem.uniform();
  if (kConfig.skips_steps || kConfig.scaled() || !uniform) wait_for_inputs<kConfig>();
  auto jobs = rings.jobs();
  if constexpr (kConfig.mixed == 0) {
    post_jobs(params, rings, params.tiling, params.partition, jobs);
  } else if (blockIdx.x < params.divided->partition.workers) {
    post_jobs(params, rings, params.divided->tiling, params.divided->partition, jobs);
  }
  jobs.wait_emptied();
  if (lane_index() < kConfig.warpgroups()) rings.job(jobs.stage).shares[lane_index()].steps = -1;
  __syncwarp();
  if (elect_one()) jobs.filled().arrive();
  if constexpr (kConfig.mixed != 0) {
    // What follows waits for this kernel alone, so it must not end before decode has.
    if (blockIdx.x == gridDim.x - 1) wait_for_earlier_kernels();
  } else if constexpr (!kConfig.uniform) {
    do_upkeep<WarpLanes>(params.problem, blockIdx.x, gridDim.x);
  }
}

}  // namespace foveal::cuda::prefill
