// Fused attention on DPAS, for prefill and decode.
//
// A sub-group takes some rows of a tile through its steps alone. K x Q leaves a key in each lane,
// which is just how V x P takes the weights, so they never leave the registers.
#pragma once

#include "kernels/attention/xe/device/block_cache.h"
#include "kernels/attention/xe/device/builds.h"
#include "kernels/attention/xe/device/result.h"
#include "kernels/attention/xe/device/row_cache.h"
#include "kernels/attention/xe/device/scores.h"
#include "kernels/attention/xe/device/softmax.h"
#include "runtime/sycl/device/xe_launch.h"

namespace foveal::oneapi::xe {

template <XeAttentionBuild kBuild>
class AttentionItem {
 public:
  FOVEAL_INLINE AttentionItem(const XeAttentionParams& params, const OwnRows& rows,
                              Local<char> local)
      : params_(params),
        rows_(rows),
        cache_(params, rows),
        queries_{local},
        scorer_(params.problem, rows, queries_.stage(params.problem, rows)),
        softmax_(scorer_.unit()) {}

  FOVEAL_INLINE void run(const WorkItem& item, const AttentionTile& tile) {
    // The partitioner's steps are a multiple of this build's.
    const auto key_of = [&](i32 step) {
      return tile.first_key + step * params_.tiling.step_keys.value;
    };
    const i32 first_seen = rows_.keys.begin - (rows_.keys.begin - tile.first_key) % kKeys;
    if (rows_.keys.size() > 0) {
      attend({greater(key_of(item.steps.begin), first_seen),
              lesser(key_of(item.steps.end), rows_.keys.end)});
    }
    AttentionResult<kBuild>(params_, rows_, item, scorer_.unit())
        .template write<Cache::kInterleaved>(values_, gain_, softmax_.own_row(), queries_.local);
  }

 private:
  using Cache =
      std::conditional_t<kBuild.loads == XeLoads::blocks, BlockCache<kBuild>, RowCache<kBuild>>;
  using Step = typename Cache::Step;
  static constexpr i32 kKeys = kBuild.keys();
  static constexpr i32 kRuns = kKeys / kLanes;
  static constexpr i32 kDown = kBuild.rows() / kBlockRows;
  static constexpr Scalar kOperand = kBuild.operand();
  using Scores = Sums<kDown, kRuns>;

  FOVEAL_INLINE void attend(Range keys) {
    while (keys.begin < keys.end) {
      const auto span = cache_.open(keys.begin);
      const i32 end = span.present ? lesser(span.keys.end, keys.end) : keys.begin;
      for (i32 key = keys.begin; key < end;) key += take_step(span, key) ? kKeys : 0;
      keys.begin = span.keys.end;
    }
  }

  /// False if it must be taken again.
  FOVEAL_INLINE bool take_step(const typename Cache::Span& span, i32 key) {
    const u32 flags = scorer_.flags_of_step(key);
    if ((flags & kAdmitsSome) == 0) return true;
    const Step step = cache_.locate(span, key);
    const float drop = fit_gain(step);

    Scores scores = keys_by_queries(step);
    scorer_.score(scores, key, flags);
    scorer_.template hide<Cache>(scores, key, step);
    if (drop != 1) softmax_.take_care();
    if (softmax_.needs_care()) rescale(softmax_.rebase(scores) * drop);
    Left weights[kRuns][kDown];
    const bool weighed = softmax_.weigh(scores, [&](Block block, i32 down, i32 run) {
      if constexpr (kBuild.quantised()) block *= step.v_scale[run] * gain_;
      weights[run][down] = narrow<kOperand, kBlockRows>(block);
    });
    if (!weighed) return false;
    cache_.for_each_values(step, [&](i32 run, i32 across, Right right) {
      values_.template add_product<kOperand>(across, weights[run], right);
    });
    return true;
  }

  [[nodiscard]] FOVEAL_INLINE Scores keys_by_queries(const Step& step) const {
    Scores products;
    FOVEAL_UNROLL
    for (i32 channel = 0; channel < kBuild.channels; channel += XeBlock::kDepth) {
      Left queries[kDown];
      queries_.read(channel, queries);
      FOVEAL_UNROLL
      for (i32 run = 0; run < kRuns; ++run) {
        products.template add_product<kOperand>(run, queries, cache_.keys(step, run, channel));
      }
    }
    if constexpr (kBuild.quantised()) {
      FOVEAL_UNROLL
      for (i32 run = 0; run < kRuns; ++run) {
        const float scale = step.k_scale[run] * widened_unit(kBuild.stored);
        FOVEAL_UNROLL
        for (Block& block : products.at[run]) block *= scale;
      }
    }
    return products;
  }

  FOVEAL_INLINE void rescale(float own_factor) {
    values_.for_each_block([&](Block& block, i32 down, i32) { block *= by_row(own_factor, down); });
  }

  /// An 8-bit cache's value scales go on the weights, which are float16. So they are multiplied by
  /// a power of two, which falls as larger ones are met. Returns by how much it has.
  FOVEAL_INLINE float fit_gain(const Step& step) {
    if constexpr (kBuild.quantised()) {
      float largest = 0;
      FOVEAL_UNROLL
      for (const float scale : step.v_scale) largest = FastMath::max(largest, FastMath::abs(scale));
      largest = SubGroup::maximum(largest);
      const float before = gain_;
      gain_ = lesser(before, gain_to<14 - decltype(softmax_)::kHeadroom>(largest));
      return gain_ * inverse_of_gain(before);
    }
    return 1;
  }

  const XeAttentionParams& params_;
  const OwnRows& rows_;
  Cache cache_;
  Queries<kBuild> queries_;
  Scorer<kBuild> scorer_;
  Softmax<kDown, kRuns> softmax_;
  Sums<kDown, kBuild.channels / kLanes> values_;
  float gain_ = gain_to<0>(0);  ///< On the values of an 8-bit cache.
};

template <XeAttentionBuild kBuild>
struct Attention {
  static constexpr i32 kLocalBytes = kXeLocalBytes;

  u64 items;
  u64 shares;
  i32 workers;
  i32 pieces;

  FOVEAL_INLINE void operator()(const Worker& worker) const {
    Range shared = *reinterpret_cast<const Range*>(shares + worker.index * sizeof(Range));
    SnakeDealer deal(worker.index, workers);
    for (;;) {
      const bool is_shared = shared.size() > 0;
      const i32 index = is_shared ? shared.begin++ : deal();
      if (!is_shared && index >= pieces) return;
      const auto& [item, tile, params] = reinterpret_cast<const XeAttentionItem*>(items)[index];
      const OwnRows rows(*params, tile, kBuild.rows());
      if (rows.count > 0) AttentionItem<kBuild>(*params, rows, worker.local).run(item, tile);
    }
  }
};

template <Scalar kStored>
void launch_build(sycl::queue& queue, const XeAttentionParams& params) {
  const Partition& partition = params.work.partition;
  with_build<kAttentionBuilds<kStored>>(params.build, [&]<XeAttentionBuild kBuild> {
    launch(
        queue, partition.workers, params.sub_groups,
        Attention<kBuild>{reinterpret_cast<u64>(params.items), reinterpret_cast<u64>(params.shares),
                          partition.workers, partition.pieces()});
  });
}

}  // namespace foveal::oneapi::xe
