// A validated backward call, and how its gradients are indexed and summed.
#pragma once

#include "ops/attention/gradient.h"

namespace foveal::portable {

/// Sizes of a gradient's four axes. Where a mask's or a sink's is 1, the gradient is summed over
/// the call's axis.
struct GradientSizes {
  i32 batch = 1;
  i32 heads = 1;
  i32 queries = 1;
  i32 keys = 1;  ///< Or channels.
};

/// Each gradient is indexed as its array is.
struct GradientProblem {
  AttentionProblem forward;  ///< Its out and lse are read.
  Array out, lse;            ///< The gradients that are read. The LSE's may be absent.
  Array q, k, v;             ///< Those that are written,
  Array mask, sinks;         ///< and these too, unless they are absent.
  GradientSizes mask_sizes, sinks_sizes;
};

FOVEAL_INLINE constexpr GradientSizes sizes_of_queries(const AttentionProblem& p, i32 channels) {
  return {p.cu_seqlens_q ? 1 : p.batch, p.heads, p.q_extent, channels};
}
FOVEAL_INLINE constexpr GradientSizes sizes_of_keys(const AttentionProblem& p, i32 channels) {
  return {p.kv_rows, p.kv_heads, p.kv_extent, channels};
}

/// A problem whose queries are this one's stored keys, so that AttentionTiles can list them.
FOVEAL_INLINE constexpr AttentionProblem keys_as_queries(const AttentionProblem& p) {
  AttentionProblem turned;
  turned.cu_seqlens_q = p.cu_seqlens_k;
  turned.batch = p.batch;
  turned.heads = turned.kv_heads = p.kv_heads;
  turned.q_len = p.cu_seqlens_k ? p.kv_len : p.kv_extent;
  turned.q_extent = p.kv_extent;
  return turned;
}

/// A kernel keeps a RowGradient for each entry of the LSE, in row-major order.
FOVEAL_INLINE constexpr i64 count_of_terms(const AttentionProblem& p) {
  return i64{p.cu_seqlens_q ? 1 : p.batch} * p.heads * p.q_extent;
}
FOVEAL_INLINE constexpr i64 first_term(const AttentionProblem& p, const Sequence& s, i32 head) {
  return (i64{p.cu_seqlens_q ? 0 : s.batch} * p.heads + head) * p.q_extent + s.q_base;
}

FOVEAL_INLINE constexpr Range overlap(Range a, Range b) {
  return {greater(a.begin, b.begin), lesser(a.end, b.end)};
}

/// One block's share of `range`.
FOVEAL_INLINE constexpr Range in_block(Range range, i32 block, i32 size) {
  return overlap(range, {block * size, (block + 1) * size});
}

/// What an entry of a gradient is summed over: all of the call's axis, if its own has size 1.
FOVEAL_INLINE constexpr Range summed(i32 index, i32 size, i32 all) {
  return size == 1 ? Range{0, all} : Range{index, index + 1};
}

/// A block of grad_mask. One task writes it, since the heads and sequences that share it would
/// race.
struct MaskTile {
  i32 batch;
  i32 head;
  Range rows;
  Range columns;
};

FOVEAL_INLINE constexpr i64 mask_tiles(const GradientSizes& mask, i32 rows, i32 columns) {
  return i64{mask.batch} * mask.heads * ceil_div(mask.queries, rows) * ceil_div(mask.keys, columns);
}

FOVEAL_INLINE constexpr MaskTile mask_tile(const GradientSizes& mask, i32 rows, i32 columns,
                                           i64 index) {
  const i32 across = ceil_div(mask.keys, columns);
  const i32 down = ceil_div(mask.queries, rows);
  const i64 matrix = index / across / down;
  return {static_cast<i32>(matrix / mask.heads), static_cast<i32>(matrix % mask.heads),
          in_block({0, mask.queries}, static_cast<i32>(index / across % down), rows),
          in_block({0, mask.keys}, static_cast<i32>(index % across), columns)};
}

/// Of one entry of grad_sinks: the sum over every `lanes`-th query, from `lane` on.
template <class Sum>
FOVEAL_INLINE Sum share_of_sink(const GradientProblem& g, const RowGradient* terms, i64 entry,
                                i32 lane, i32 lanes) {
  const AttentionProblem& p = g.forward;
  const GradientSizes& own = g.sinks_sizes;
  const Range batches = summed(static_cast<i32>(entry / own.heads), own.batch, p.batch);
  const Range heads = summed(static_cast<i32>(entry % own.heads), own.heads, p.heads);
  Sum sum = 0;
  for (i32 batch = batches.begin; batch < batches.end; ++batch) {
    const Sequence s = sequence_of(p, batch);
    for (i32 head = heads.begin; head < heads.end; ++head) {
      const float sink = sink_of(p, s, head);
      for (i32 query = lane; query < s.q_len; query += lanes) {
        const RowGradient row = terms[first_term(p, s, head) + query];
        sum += score_gradient(row, weight_of(row, sink), 0.0F);
      }
    }
  }
  return sum;
}

FOVEAL_INLINE void store_sink(const GradientProblem& g, i64 entry, float sum) {
  store(g.sinks, g.sinks.offset(entry / g.sinks_sizes.heads, entry % g.sinks_sizes.heads, 0), sum);
}

}  // namespace foveal::portable
