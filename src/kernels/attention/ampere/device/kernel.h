// Attention on mma.sync and cp.async, with every option and every kind of cache.
//
// All warps load and compute. Each owns blocks of 16 rows and, for a wide V, a share of its
// columns. Shared memory holds Q and one step's K and V: V loads while the scores are formed, and
// the next K while they are weighed and applied, so a step has two barriers. Blocks that share a
// compute unit fill each other's waits.
#pragma once

#include "kernels/attention/ampere/device/keys.h"
#include "kernels/attention/ampere/device/queries.h"
#include "kernels/attention/ampere/device/result.h"
#include "kernels/attention/ampere/device/scores.h"
#include "ops/attention/upkeep.h"
#include "tile/sm80/warp_product.h"

namespace foveal::cuda {

/// Adds the steps to `result`.
template <AmpereAttentionConfig kConfig>
FOVEAL_INLINE void attend(AttentionResult<kConfig>& result, const AttentionRows<kConfig>& rows,
                          AttentionSteps<kConfig> steps, char* shared) {
  constexpr Scalar kType = kConfig.operand();
  constexpr int kBlocks = kConfig.row_blocks;
  using Queries = AttentionQueries<kConfig>;
  // An f32 product is long enough to be a loop, which compiles far sooner.
  constexpr int kUnrolledSteps = kType == Scalar::f32 ? 2 : Queries::kSteps;

  Step step = steps.first();
  if (!steps.has(step)) return;
  Queries queries(rows.params, rows.tile, shared);
  const AttentionKeys<kConfig> keys(rows.params, rows.tile, shared);
  keys.start_loading(step);
  const AttentionScores<kConfig> rules(rows);
  const float unit = rules.unit(rows.params.problem) * kLog2E;
  queries.await();
  float value_unit = 0;  // Of the result's values.
  const auto scale_values = [&](float factor) {
#pragma unroll
    for (auto& values : result.values) values.scale_rows({factor, factor});
  };

#pragma unroll 1
  do {
    keys.await_k();
    __syncthreads();
    keys.load_v(step);
    const Step next = steps.after(step);
    const KeySlot next_slot = keys.look_up(next);

    Accumulator<kConfig.keys> scores[kBlocks] = {};
#pragma unroll kUnrolledSteps
    for (int depth = 0; depth < Queries::kSteps; ++depth) {
      multiply_step<kType>(
          scores, [&](int block) { return queries.operand(block, depth, step.index); },
          [&](int key) {
            return keys.k().during(step.index).template operand<false, false>(key, depth);
          });
    }

    keys.note(next, next_slot);
    if constexpr (AttentionKeys<kConfig>::kHasUnits) {
      const float before = value_unit;
      value_unit = keys.value_unit(step, before);
      if (value_unit != before) scale_values(before * fast_reciprocal(value_unit));
    }
    keys.await_v(step, value_unit);
    __syncthreads();
    if (steps.has(next)) keys.load_k(next);

    rules.finish(scores, keys.first_key(step), keys.notes(step), step.reads_mask);
    float shift[kBlocks][2];
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      float factor[2];
      if (result.softmax[block].follow(scores[block], unit, factor, shift[block])) {
        result.values[block].scale_rows(factor);
      }
    }
    // No branch follows, so the compiler can spread the exponentials among the products.
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      result.softmax[block].weigh_under(scores[block], unit, shift[block]);
      if constexpr (kConfig.scores.dropout != 0)
        rules.drop(scores[block], block, keys.first_key(step));
    }
#pragma unroll
    for (int depth = 0; depth < kConfig.keys / Queries::Tile::kStepDepth; ++depth) {
      multiply_step<kType>(
          result.values, [&](int block) { return operand_from<kType>(scores[block], depth); },
          [&](int column) {
            return keys.v()
                .during(step.index)
                .operand_for_accumulator(rows.first_column() + column, depth);
          });
    }
    step = next;
  } while (steps.has(step));
  if constexpr (AttentionKeys<kConfig>::kHasUnits) scale_values(value_unit);
  if constexpr (kConfig.scores.dropout != 0) scale_values(rows.params.problem.kept_factor);
#pragma unroll
  for (int block = 0; block < kBlocks; ++block) result.softmax[block].finish();
}

template <AmpereAttentionConfig kConfig>
FOVEAL_INLINE void ampere_attention(const AmpereAttentionParams& params) {
  extern __shared__ __align__(128) char shared[];
  const AttentionTiles tiles(params.problem, params.tiling);
  for_each_item(params.work, tiles, [&](const WorkItem& item, const AttentionTile& tile) {
    const AttentionRows<kConfig> rows{params, tile};
    if (rows.count() == 0) return;

    AttentionResult<kConfig> result;
    result.reset();
    attend(result, rows, {params, tile, item.steps}, shared);

    const float unit = AttentionScores<kConfig>::unit(params.problem);
    if (item.parts > 1) {
      result.store_part(rows, item.slot(item.part));
      if (!arrives_last(params.work, item)) return;
      result.merge_parts(rows, item, unit * kLog2E);
    }
    __syncthreads();
    result.write(rows, unit, shared);
  });
  constexpr int kWarps = kConfig.threads() / 32;
  do_upkeep<WarpLanes>(params.problem, blockIdx.x * kWarps + threadIdx.x / 32, gridDim.x * kWarps);
}

}  // namespace foveal::cuda
