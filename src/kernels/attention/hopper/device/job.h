// A job: one work item, with all that the prefill kernel's roles need to know of its tile.
#pragma once

#include "kernels/attention/hopper/config.h"
#include "ops/attention/mask_blocks.h"
#include "tile/sm80/counter.h"
#include "tile/sm80/lanes.h"
#include "tile/sm90/ptx/cluster.h"

namespace foveal::cuda::prefill {

using Config = HopperAttentionConfig;
using Params = HopperAttentionParams;

/// One warpgroup's view of a job, worked out for it so that it loses no time between jobs.
struct alignas(16) Share {
  i32 steps;        ///< Negative when there are no more jobs.
  i32 idle_steps;   ///< The first so many hold only keys that none of its queries see.
  i32 key;          ///< Its first, in the first step that it works on.
  i32 end_key;      ///< Its queries see none from here on.
  Range open_keys;  ///< If its first key of a step is in here, its queries see all of them.
  Range queries;    ///< It may be empty, or end before it begins.
};

/// A prepared mask's verdict on 32 steps, a bit for each.
struct StepBits {
  u32 admitted;
  u32 masked;
};

/// Steps run from the last keys to the first, so that those which need masking come first.
struct Job {
  Share shares[Config::kMostRowGroups];
  Sequence sequence;
  i32 head;
  i32 kv_head;
  Range queries;        ///< Of the whole tile.
  Range keys;           ///< That any of them sees. No others are loaded from a table.
  i32 top_key;          ///< The first key of the last step, whether or not the mask hides it.
  float product_scale;  ///< For 8 bits: q's scale times k's.
  float value_scale;
  bool wants_notice;  ///< The dispatcher waits to hear that only kNoticeSteps are left to load.
  WorkItem item;
  /// Of its first steps. Reading a mask's blocks would stall the loader, so the dispatcher does.
  static constexpr int kKeptBits = 16;
  StepBits step_bits[kKeptBits];
};

/// Time enough to draw a piece, work out its job and fetch its first keys: about 5,000 clocks.
template <Config kConfig>
inline constexpr int kNoticeSteps = (kConfig.skips_steps ? 1024 : 320) / kConfig.keys + 1;

/// What the loader knows of one stage of K.
struct StepNote {
  i32 key;
  bool has_holes;      ///< Some keys have bad table entries.
  bool masked;         ///< The mask changes some scores.
  float key_unit = 1;  ///< If the build has step_units.
};

template <Config kConfig>
using KeyTable = KeyFinder<kConfig.storage()>;

/// In a mixed batch, the kernel just before is decode, which starts this one only once all that
/// came before it has ended.
template <Config kConfig>
FOVEAL_INLINE void wait_for_inputs() {
  if constexpr (kConfig.mixed == 0) wait_for_earlier_kernels();
}

/// The counter on which one warp of each part of a split tile arrives.
template <Config kConfig>
FOVEAL_INLINE Counter merge_counter(const Params& params, const WorkItem& item, int row_warp) {
  return {params.counters + 1 + i64{item.counter} * kConfig.row_warps() + row_warp,
          params.counter_tag};
}

/// Of the 32 steps from `first` on, counted from the top.
template <Config kConfig>
FOVEAL_INLINE StepBits read_step_bits(const Params& params, const Job& job, int first) {
  const int step = first + lane_index();
  const i32 key = job.top_key - step * kConfig.keys;
  u32 flags = 0;
  if (step < job.item.steps.size()) {
    flags = mask_flags(params.problem.mask_blocks, job.sequence.batch,
                       {job.head, job.head + params.pack.value}, job.queries,
                       {key, lesser(key + kConfig.keys, job.sequence.keys.end)});
  }
  return {__ballot_sync(kFullWarp, (flags & kAdmitsSome) != 0),
          __ballot_sync(kFullWarp, (flags & kChangesSome) != 0)};
}

/// A row's place within its warpgroup's 64.
struct RowPlace {
  i32 query;
  i32 head;
};

FOVEAL_INLINE RowPlace place_of(const Params& params, int warp, int row_in_warp) {
  const int row = warp % 4 * 16 + row_in_warp;
  return {params.pack.quotient(row), params.pack.remainder(row)};
}

struct Row {
  i32 query;
  i32 head;
  bool exists;  ///< If not, the row is computed from whatever is there, and never written.
};

/// `warp` counts the computing warps.
FOVEAL_INLINE Row row_of(const Params& params, const Job& job, int warp, int row_in_warp) {
  const RowPlace place = place_of(params, warp, row_in_warp);
  const Range queries = job.shares[warp / 4].queries;
  const i32 query = queries.begin + place.query;
  return {query, job.head + place.head, query < queries.end};
}

}  // namespace foveal::cuda::prefill
