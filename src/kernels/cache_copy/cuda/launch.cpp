#include "kernels/cache_copy/cuda/launch.h"

#include <algorithm>

#include "runtime/cuda/launch.h"

namespace foveal::cuda {
namespace {

using portable::AttentionProblem;
using portable::Divisor;
using Config = portable::CacheCopyConfig;
using Params = portable::CacheCopyParams;

double bytes_of_copy(const AttentionProblem& p, int dim) {
  return 2.0 * p.batch * p.kv_len * p.kv_heads * dim;
}

}  // namespace

double CacheCopy::bytes(const AttentionProblem& p) {
  return bytes_of_copy(p, p.head_dim + p.v_dim);
}

KernelSource CacheCopy::source(const AttentionProblem& p, bool token_scales) {
  return kernel_source<Params>({.name = "foveal_cache_copy",
                                .header = "kernels/cache_copy/cuda/device/kernel.h",
                                .function = "cuda::copy_cache",
                                .config_type = "portable::CacheCopyConfig",
                                .params_type = "portable::CacheCopyParams",
                                .threads = 32 * Config::kWarps,
                                .blocks_per_unit = 4},
                               Config{p.k.dtype, p.q.dtype, token_scales ? 1 : 0});
}

CacheCopy::CacheCopy(const AttentionProblem& problem, bool token_scales,
                     planner::Plan<AttentionProblem>& plan)
    : k_offset_(plan.reserve(static_cast<std::size_t>(bytes_of_copy(problem, problem.head_dim)))),
      v_offset_(plan.reserve(static_cast<std::size_t>(bytes_of_copy(problem, problem.v_dim)))),
      token_scales_(token_scales) {
  const Params planned{.page_size = Divisor(std::max(problem.kv_extent, 1)),
                       .keys = Divisor(problem.kv_len),
                       .k_chunks = Divisor(problem.head_dim / 8),
                       .v_chunks = Divisor(problem.v_dim / 8)};
  add_launch(plan, source(problem, token_scales),
             {.blocks = portable::ceil_div(problem.batch * problem.kv_len, Config::kWarps),
              .threads = 32 * Config::kWarps,
              .overlap_previous = true},
             [planned, self = *this](const AttentionProblem& p, const planner::Call& call) {
               const AttentionProblem copied = self.in_place_of(p, &call);
               Params params = planned;
               params.problem = p;
               params.k = copied.k;
               params.v = copied.v;
               return params;
             });
}

AttentionProblem CacheCopy::in_place_of(AttentionProblem p, const planner::Call* call) const {
  const auto copy = [&](std::size_t offset, std::int64_t dim) {
    return portable::Array{.data = call != nullptr ? call->workspace<void>(offset) : nullptr,
                           .batch = dim * p.kv_heads * p.kv_len,
                           .head = dim,
                           .seq = dim * p.kv_heads,
                           .dim = 1,
                           .dtype = p.q.dtype,
                           .alignment = 16};
  };
  p.k = copy(k_offset_, p.head_dim);
  p.v = copy(v_offset_, p.v_dim);
  if (token_scales_) p.k_scale = p.v_scale = {};
  return p;
}

}  // namespace foveal::cuda
