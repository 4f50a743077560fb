// Attention for a few query rows, at the speed of reading the cache. Compute capability 8.0 and up.
//
// A block is one worker, and its warps have three roles:
//   - the scheduler walks the work queue and fills a ring of items, each with its queries;
//   - each loader fills one stage of a ring of key blocks, by cp.async, whatever the cache's kind;
//   - the arithmetic warps empty both rings, and write or merge the results.
// Both rings run on mbarriers, so loads go on across the end of an item. The arithmetic warps meet
// twice in a step: to agree on each row's maximum, and to hand over the weights.
#pragma once

#include "cuda/device/kernels/decode/loader.h"
#include "cuda/device/kernels/decode/result.h"
#include "cuda/device/kernels/decode/scheduler.h"

namespace foveal::cuda {
namespace decoding {

template <DecodeConfig kConfig>
FOVEAL_INLINE void attend(const DecodeParams& params, int warp) {
  using Shared = Exchange<kConfig>;
  Stage<kConfig> stage;
  for (ItemSlot<kConfig> slot;; slot.advance()) {
    slot.wait_filled();
    const DecodeItem& item = slot.item();
    if (item.rows == 0) return;

    Scores<kConfig> scores(warp);
    Values<kConfig> values(warp);
    ValueScale<kConfig> scale;
    const i32 end = item.first_key + item.work.steps.size() * kConfig.keys;
    for (i32 key = item.first_key; key < end; key += kConfig.keys, stage.advance()) {
      stage.wait_filled();
      scores.multiply(stage, slot);
      scores.form(stage, slot, key, params.problem.softcap);
      const float rescale = scale.update(stage);
      Shared::sync();
      scores.weigh(stage, scale);
      Shared::sync();
      values.accumulate(stage, rescale);
      stage.emptied().arrive();
    }

    scores.finish();
    Shared::sync();
    Result<kConfig>(params, slot).write(values, scale.unit());
    slot.emptied().arrive();
    Shared::sync();
  }
}

template <DecodeConfig kConfig>
FOVEAL_INLINE void init_barriers() {
  constexpr u32 kReaders = 32 * kConfig.warps;
  // Each lane of a loader arrives when its copies land, and one more for what the warp stored.
  Stage<kConfig>().init(32 + 1, kReaders);
  ItemSlot<kConfig>().init(32, kReaders + 32 * kConfig.stages);
#pragma unroll
  for (u32 i = 0; i < kConfig.item_slots; ++i) ItemSlot<kConfig>(i).posted().init(1);
}

}  // namespace decoding

template <DecodeConfig kConfig>
FOVEAL_INLINE void decode(const DecodeParams& params) {
  if (threadIdx.x == 0) decoding::init_barriers<kConfig>();
  __syncthreads();

  const int warp = warp_uniform(threadIdx.x / 32);
  if (warp < kConfig.warps) {
    if constexpr (kConfig.overlaps) decoding::prefetch_first_keys<kConfig>(params);
    decoding::attend<kConfig>(params, warp);
  } else if (warp < kConfig.warps + kConfig.stages) {
    decoding::load_stage<kConfig>(params, warp - kConfig.warps);
  } else {
    decoding::schedule<kConfig>(params);
  }
}

}  // namespace foveal::cuda
