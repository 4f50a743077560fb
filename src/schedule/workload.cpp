#include "schedule/workload.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "ops/matmul/weights.h"

namespace foveal::planner {
namespace {

using portable::AttentionProblem;
using portable::bytes_of;
using portable::ceil_div;

constexpr int kMaxSamples = 128;

int step_bound_of(const AttentionProblem& p, const portable::AttentionTiling& tiling) {
  const std::int64_t step = tiling.step_keys.value;
  if (p.key_indices) return ceil_div(p.most_keys(), tiling.step_keys.value);
  const std::int64_t window = std::int64_t{p.left} + p.right + tiling.queries.value;
  // A window need not start where a step does.
  return static_cast<int>(
      std::min(ceil_div<std::int64_t>(p.kv_len, step), ceil_div(window, step) + 1));
}

}  // namespace

AttentionProblem with_assumed_lengths(const AttentionProblem& problem) {
  AttentionProblem p = problem;
  const auto mean = [&](int tokens) {
    return static_cast<int>(ceil_div<std::int64_t>(tokens, p.batch));
  };
  if (p.cu_seqlens_q) p.q_len = std::max(std::min(p.q_len, mean(p.q_extent)), 1);
  if (p.cu_seqlens_k) p.kv_len = std::min(p.kv_len, mean(p.kv_extent));
  if (p.q_offsets) p.offset_rule = portable::OffsetRule::bottom_right;
  p.cu_seqlens_q = p.cu_seqlens_k = p.kv_lens = p.kv_starts = p.q_offsets = {};
  return p;
}

double distinct_keys(const AttentionProblem& p, int in_reach) {
  return p.key_indices ? std::min<double>(in_reach, 1.0 * p.q_len * p.most_keys()) : in_reach;
}

double bytes_per_key(const AttentionProblem& p) {
  const int value_bytes = p.v_within_k != 0 ? 0 : p.v_dim * bytes_of(p.v.dtype);
  return p.channels_of_k() * bytes_of(p.k.dtype) + p.rope_dim * bytes_of(p.k_rope.dtype) +
         value_bytes;
}

Workload::Workload(const AttentionProblem& problem, const portable::AttentionTiling& tiling)
    : real_count_(tiling.count),
      width_(tiling.width),
      step_bound_(step_bound_of(problem, tiling)),
      lengths_known_(problem.uniform()),
      may_be_ragged_(!problem.uniform() && problem.batch > 1),
      step_bytes_(bytes_per_key(problem) * tiling.step_keys.value) {
  const AttentionProblem p = with_assumed_lengths(problem);
  auto assumed = portable::tile_attention(p, tiling.pack, tiling.queries.value,
                                          tiling.step_keys.value, /*width=*/1);
  assumed.spare_run = tiling.spare_run;
  count_ = assumed.count;
  runs_ = assumed.blocks;
  while (ceil_div(runs_.value, 1 << shift_) > kMaxSamples) ++shift_;

  const portable::AttentionTiles tiles(p, assumed);
  const int stride = 1 << shift_;
  samples_.reserve(static_cast<std::size_t>(ceil_div(runs_.value, stride)));
  for (int run = 0; run < runs_.value; run += stride) {
    samples_.push_back(tiles.steps(std::min(run + stride / 2, runs_.value - 1)));
  }
  const auto [shortest, longest] = std::minmax_element(samples_.begin(), samples_.end());
  longest_ = *longest;
  even_ = lengths_known_ && *shortest == *longest;
  operand_bytes_ = bytes_per_key(p) * distinct_keys(p, p.kv_len) * p.kv_heads * p.batch;
}

Workload::Workload(const portable::MatmulProblem& p, const portable::MatmulTiling& tiling)
    : count_(tiling.count),
      real_count_(tiling.count),
      samples_{tiling.steps},
      longest_(tiling.steps),
      step_bound_(tiling.steps),
      tiles_form_grid_(true) {
  const auto bytes = [&](double rows, double columns) {
    return p.k * (rows * bytes_of(p.a.dtype) + columns * bytes_per_weight(p));
  };
  step_bytes_ =
      bytes(std::min(tiling.rows, p.m), std::min(tiling.columns, p.n)) / std::max(tiling.steps, 1);
  operand_bytes_ = bytes(p.m, p.n * std::max<double>(p.groups, 1)) * p.outer_batch * p.inner_batch;
}

double Workload::footprint_bytes(int tiles) const {
  const double in_proportion = operand_bytes_ * tiles / count_;
  const double tile_bytes = step_bytes_ * longest_;
  const double at_least = tiles_form_grid_ ? tile_bytes * std::sqrt(tiles) : tile_bytes;
  return std::min(std::max(in_proportion, at_least), operand_bytes_);
}

}  // namespace foveal::planner
