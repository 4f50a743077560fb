// Attention for a few query rows, at the speed of reading the cache. Compute capability 8.0 and up.
//
// A block is one worker, and its warps have three roles:
//   - the scheduler walks the work queue and fills a ring of items, each with its queries;
//   - each loader fills one stage of a ring of key blocks, by cp.async, whatever the cache's kind;
//   - the arithmetic warps empty both rings, and write or merge the results.
// Both rings run on mbarriers, so loads go on across the end of an item. The arithmetic warps meet
// once in a step, to hand over the weights; and twice more if a row's base has to rise.
#pragma once

#include "kernels/attention/decode/device/loader.h"
#include "kernels/attention/decode/device/result.h"
#include "kernels/attention/decode/device/scheduler.h"
#include "kernels/attention/decode/device/scores.h"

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

    Scores<kConfig> scores(warp, slot);
    Values<kConfig> values(warp);
    ValueScale<kConfig> scale;
    const i32 first_key = item.first_key;
    const i32 end = first_key + item.work.steps.size() * kConfig.keys;
    for (i32 key = first_key; key < end; key += kConfig.keys, stage.advance()) {
      stage.wait_filled();
      const bool hides_keys = stage.header().hides_keys;
      scores.multiply(stage);
      scores.form(stage, key, params.problem);
      if constexpr (kConfig.scores.score_mod != 0 || kConfig.scores.mask_mod != 0) {
        scores.apply_functions(key, params);
      }
      if (hides_keys) scores.hide_keys(stage, key, params.problem);

      const int buffer = static_cast<u32>(key - first_key) / kConfig.keys % 2;
      const float rescale = scale.update(stage);
      // Under ALiBi, scores rise in every step.
      if (key == first_key || kConfig.scores.alibi || rescale != 1 ||
          Shared::any(scores.weigh(stage, scale, buffer))) {
        scores.post_maxima();
        Shared::sync();
        scores.raise_bases();
        scores.weigh(stage, scale, buffer);
        Shared::sync();
        values.rescale(rescale);
      }
      scores.add_weights();

      if constexpr (!kConfig.v_within_k) stage.wait_for_values();
      values.accumulate(stage, buffer);
      stage.emptied().arrive();
    }

    scores.post_sums();
    Shared::sync();
    Result<kConfig>(params, slot).write(values, scale.unit());
    if constexpr (kConfig.cluster_merge) return;
    slot.emptied().arrive();
    Shared::sync();
  }
}

template <DecodeConfig kConfig>
FOVEAL_INLINE void init_barriers() {
  // A lane that fills a ring arrives twice: when its copies land, and for what it stored itself.
  Stage<kConfig>().init(2 * 32, 32 * kConfig.warps);
#pragma unroll
  for (u32 i = 0; i < kConfig.stages; ++i) Stage<kConfig>(i).values_landed().init(32);
  ItemSlot<kConfig>().init(2 * 32, 32 * (kConfig.warps + kConfig.stages));
#pragma unroll
  for (u32 i = 0; i < kConfig.item_slots; ++i) ItemSlot<kConfig>(i).posted().init(1);
}

}  // namespace decoding

template <DecodeConfig kConfig>
FOVEAL_INLINE void decode(const DecodeParams& params) {
  if (threadIdx.x == 32 * kConfig.warps) decoding::init_barriers<kConfig>();
  if constexpr (kConfig.mixed) {
    if (threadIdx.x < 32 * kConfig.warps) decoding::prefetch_sample<kConfig>(params);
    // The prefill kernel, which follows, takes the units of the blocks that end here.
    wait_for_earlier_kernels();
    admit_next_kernel();
    if (blockIdx.x >= params.divided->partition.workers) return;
  }
  __syncthreads();

  const int warp = warp_uniform(threadIdx.x / 32);
  if (warp < kConfig.warps) {
    if constexpr (kConfig.wgmma()) grow_registers<208>();
    if constexpr (kConfig.overlaps) decoding::prefetch_sample<kConfig>(params);
    decoding::attend<kConfig>(params, warp);
  } else {
    if constexpr (kConfig.wgmma()) shrink_registers<88>();
    if (warp < kConfig.warps + kConfig.stages) {
      decoding::load_stage<kConfig>(params, warp - kConfig.warps);
    } else if (!kConfig.wgmma() || warp == kConfig.warps + kConfig.stages) {
      decoding::schedule<kConfig>(params);
    }
  }
}

}  // namespace foveal::cuda
