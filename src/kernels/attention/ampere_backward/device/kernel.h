// Attention's backward pass on mma.sync and cp.async.
//
// A block is the only one to write its rows of a gradient, and sums them in a fixed order. So there
// are no atomic additions, and the bits repeat.
#pragma once

#include "kernels/attention/ampere_backward/device/sweep.h"
#include "ops/attention/upkeep.h"
#include "tile/sm80/gradient_pairs.h"
#include "tile/sm80/lanes.h"
#include "tile/sm80/staged_rows.h"

namespace foveal::cuda {

/// Writes the warp's share of a block's `rows`, which count from the array's row `base`.
template <BackwardConfig kConfig, int kColumns>
FOVEAL_INLINE void store_gradient(Accumulator<kColumns>& sums, float factor, const Array& to,
                                  int batch, int head, int base, Range rows, int channels,
                                  char* shared) {
  const int first = rows.begin + Sweep<kConfig>::warp_row();
  const int column = Sweep<kConfig>::column_warp() * kColumns;
  sums.scale_rows({factor, factor});
  store_rows(sums, shared, to, to.offset(batch, head, base + first + lane_index() % 16, column),
             rows.end - first, channels - column, /*adjusts=*/false, [](int, int, int, float*) {});
}

/// The lanes that share a row each take every fourth channel.
FOVEAL_INLINE RowGradient terms_of_row(const GradientProblem& g, const Sequence& s, int head,
                                       int query) {
  const AttentionProblem& p = g.forward;
  const auto at = [&](const Array& array, int channel = 0) {
    return load(array, array.offset(s.batch, head, s.q_base + query, channel));
  };
  float agreement = 0;
#pragma unroll 4
  for (int channel = lane_index() % 4; channel < p.v_dim; channel += 4) {
    agreement += at(p.out, channel) * at(g.out, channel);
  }
  return row_gradient(at(p.lse), row_sum(agreement), g.lse ? at(g.lse) : 0);
}

template <BackwardConfig kConfig>
FOVEAL_INLINE void pass_of_queries(const BackwardParams& params, char* shared) {
  const GradientProblem& g = params.problem;
  const AttentionProblem& p = g.forward;
  do_upkeep<WarpLanes>(p, blockIdx.x * kConfig.warps() + threadIdx.x / 32,
                       gridDim.x * kConfig.warps());
  const AttentionTile tile = AttentionTiles(p, params.tiling).at(blockIdx.x);
  if (tile.queries.size() == 0) return;
  const Sequence& s = tile.sequence;
  const Sweep<kConfig> sweep(params, s, tile.head, tile.queries.begin, tile.queries, shared);
  const LanePairs<kConfig> pairs(p, s, tile.queries.begin + sweep.warp_row(), tile.queries);

  RowGradient terms[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    terms[half] = terms_of_row(g, s, tile.head, lesser(pairs.own(half), tile.queries.end - 1));
  }
  if (__syncthreads_or(is_coarse(terms[0]) || is_coarse(terms[1]))) {
    SoftmaxPart own[2];
    sweep.run({tile.head, tile.head + 1}, tile.keys.begin, tile.keys, [&](const auto& step) {
      pairs.weigh_again(step.head, step.first, sweep.products(step), own);
    });
    pairs.refine(tile.head, own, terms);
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    if (pairs.own(half) < tile.queries.end && lane_column() == 0 && sweep.column_warp() == 0) {
      params.terms[first_term(p, s, tile.head) + pairs.own(half)] = terms[half];
    }
  }

  Accumulator<kConfig.depth() / kConfig.column_warps> sums[1] = {};
  sweep.run({tile.head, tile.head + 1}, tile.keys.begin, tile.keys, [&](const auto& step) {
    auto weights = sweep.products(step);
    auto gradients = sweep.pulls(step);
    pairs.differentiate(step.head, step.first, weights, gradients,
                        [&](int i) { return terms[half_of(i)]; });
    sweep.add(sums, gradients, step.tiles.scored());
  });
  store_gradient<kConfig>(sums[0], p.scale, g.q, s.batch, tile.head, s.q_base, tile.queries,
                          kConfig.head_dim, shared);
}

template <BackwardConfig kConfig>
FOVEAL_INLINE void pass_of_keys(const BackwardParams& params, char* shared) {
  const GradientProblem& g = params.problem;
  const AttentionProblem& p = g.forward;
  // Backwards, since under causal the first keys have the most queries.
  const AttentionProblem turned = keys_as_queries(p);
  const AttentionTile tile = AttentionTiles(turned, params.tiling).at(gridDim.x - 1 - blockIdx.x);
  const Range stored = tile.queries;
  if (stored.size() == 0) return;
  const Sequence s = sequence_of(p, tile.sequence.batch);
  const Range valid = overlap(stored, s.keys);
  const Range queries =
      valid.size() > 0 ? queries_seeing_any(p, s, valid.begin, valid.end - 1) : Range{};
  const Sweep<kConfig> sweep(params, s, tile.head, stored.begin, valid, shared);
  const LanePairs<kConfig> pairs(p, s, stored.begin + sweep.warp_row(), valid);

  Accumulator<kConfig.depth() / kConfig.column_warps> k_sums[1] = {};
  Accumulator<kConfig.width() / kConfig.column_warps> v_sums[1] = {};
  const Range heads{tile.head * p.group(), (tile.head + 1) * p.group()};
  sweep.run(heads, queries.begin, queries, [&](const auto& step) {
    auto weights = sweep.products(step);
    auto gradients = sweep.pulls(step);
    const RowGradient* terms = step.terms() + lane_column();
    pairs.differentiate(step.head, step.first, weights, gradients,
                        [&](int i) { return terms[column_of(i)]; });
    sweep.add(v_sums, weights, step.tiles.pulled());
    sweep.add(k_sums, gradients, step.tiles.scored());
  });
  store_gradient<kConfig>(k_sums[0], p.scale, g.k, s.batch, tile.head, s.kv_base, stored,
                          kConfig.head_dim, shared);
  store_gradient<kConfig>(v_sums[0], 1, g.v, s.batch, tile.head, s.kv_base, stored, kConfig.v_dim,
                          shared);
}

/// Along an axis that the mask lacks, `sums` has several entries for one of the gradient's.
template <BackwardConfig kConfig>
FOVEAL_INLINE void store_mask(const Accumulator<kConfig.step>& sums, const GradientProblem& g,
                              const MaskTile& tile, char* shared) {
  static_assert(4 * kConfig.rows * kConfig.step <= kConfig.shared_bytes());
  auto* const staged = reinterpret_cast<float*>(shared);
  if (Sweep<kConfig>::column_warp() == 0) {
#pragma unroll
    for (int i = 0; i < sums.kSize; ++i) {
      const int row = Sweep<kConfig>::warp_row() + lane_row(half_of(i));
      staged[row * kConfig.step + lane_column() + column_of(i)] = sums.r[i];
    }
  }
  __syncthreads();
  for (int at = threadIdx.x; at < tile.rows.size() * tile.columns.size(); at += kConfig.threads()) {
    const int row = at / tile.columns.size();
    const int column = at % tile.columns.size();
    const Range rows = summed(row, g.mask_sizes.queries, kConfig.rows);
    const Range columns = summed(column, g.mask_sizes.keys, kConfig.step);
    float sum = 0;
    for (int r = rows.begin; r < rows.end; ++r) {
      for (int c = columns.begin; c < columns.end; ++c) sum += staged[r * kConfig.step + c];
    }
    store(g.mask,
          g.mask.offset(tile.batch, tile.head, tile.rows.begin + row, tile.columns.begin + column),
          sum);
  }
}

template <BackwardConfig kConfig>
FOVEAL_INLINE void pass_of_mask(const BackwardParams& params, char* shared) {
  const GradientProblem& g = params.problem;
  const AttentionProblem& p = g.forward;
  const GradientSizes& own = g.mask_sizes;
  const MaskTile tile = mask_tile(own, kConfig.rows, kConfig.step, blockIdx.x);
  const Range batches = summed(tile.batch, own.batch, p.batch);
  const Range heads = summed(tile.head, own.heads, p.heads);
  const Range all_queries = own.queries == 1 ? Range{0, p.q_len} : tile.rows;

  Accumulator<kConfig.step> sums = {};
  const auto add = [&](const Sequence& s, int head, Range queries) {
    const Range seen = keys_seen_by_any(p, s, queries.begin, queries.end - 1);
    const Range keys = own.keys == 1 ? seen : overlap(seen, tile.columns);
    if (keys.size() == 0) return;
    const Sweep<kConfig> sweep(params, s, head, queries.begin, queries, shared);
    const LanePairs<kConfig> pairs(p, s, queries.begin + sweep.warp_row(), queries);
    const RowGradient* of_head = params.terms + first_term(p, s, head);
    const RowGradient terms[2] = {of_head[lesser(pairs.own(0), queries.end - 1)],
                                  of_head[lesser(pairs.own(1), queries.end - 1)]};
    sweep.run({head, head + 1}, own.keys == 1 ? keys.begin : tile.columns.begin, keys,
              [&](const auto& step) {
                auto weights = sweep.products(step);
                auto gradients = sweep.pulls(step);
                pairs.template differentiate<true>(step.head, step.first, weights, gradients,
                                                   [&](int i) { return terms[half_of(i)]; });
#pragma unroll
                for (int i = 0; i < sums.kSize; ++i) sums.r[i] += gradients.r[i];
              });
  };
  for (int batch = batches.begin; batch < batches.end; ++batch) {
    const Sequence s = sequence_of(p, batch);
    for (int head = heads.begin; head < heads.end; ++head) {
      for (int first = all_queries.begin; first < all_queries.end; first += kConfig.rows) {
        add(s, head, overlap(all_queries, {first, first + kConfig.rows}));
      }
    }
  }
  store_mask<kConfig>(sums, g, tile, shared);
}

template <BackwardConfig kConfig>
FOVEAL_INLINE void ampere_backward(const BackwardParams& params) {
  extern __shared__ __align__(128) char shared[];
  if constexpr (kConfig.pass == BackwardPass::queries) pass_of_queries<kConfig>(params, shared);
  if constexpr (kConfig.pass == BackwardPass::keys) pass_of_keys<kConfig>(params, shared);
  if constexpr (kConfig.pass == BackwardPass::mask) pass_of_mask<kConfig>(params, shared);
}

}  // namespace foveal::cuda
