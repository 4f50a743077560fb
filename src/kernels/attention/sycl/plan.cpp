// The builds of the SYCL attention kernel, which runs any problem where it lies.
#include <array>

#include "base/text.h"
#include "kernels/registry.h"
#include "runtime/sycl/launch.h"
#include "tile/sycl/costs.h"

namespace foveal::planner {
namespace {

using portable::AttentionProblem;
using portable::kSyclPanel;
using Config = portable::SyclAttentionConfig;

constexpr const char* kKernel = "sycl_attention";
constexpr std::array kShortFirst{8, 16, 32, 64};
constexpr std::array kTallFirst{64, 32, 16, 8};

/// The build with the most rows to a sub-group that holds all of a row's values.
portable::SyclSums sums_for(int rows, int v_dim) {
  portable::SyclSums best = portable::kSyclAttentionSums[0];
  for (const portable::SyclSums& sums : portable::kSyclAttentionSums) {
    if (sums.rows <= rows && sums.panels * kSyclPanel >= v_dim) best = sums;
  }
  return best;
}

int largest_pack(int group, int rows) {
  int pack = std::min(group, rows);
  while (group % pack != 0) --pack;
  return pack;
}

void add_launches(const Config& config, const AttentionProblem& problem,
                  const AttentionChoice& choice, Plan<AttentionProblem>& plan) {
  const portable::SyclAttentionParams params{
      .tiling = choice.tiling,
      .config = config,
      .pack = portable::Divisor(choice.tiling.pack),
      .page_size = portable::Divisor(std::max(problem.kv_extent, 1))};
  // Each row keeps its maximum and its sum beside its values.
  oneapi::add_launch(&oneapi::Runtime::attention, params, config.tile.rows * (problem.v_dim + 2),
                     /*accumulate=*/false, choice, plan);
}

bool offer_tile(AttentionSearch& search, portable::SyclProduct product, int rows) {
  const AttentionProblem& p = search.problem;
  const Config config{{product, sums_for(rows, p.v_dim), rows},
                      portable::round_up(p.head_dim, kSyclPanel)};
  if (config.tile.items() > portable::kSyclMaxItems) return false;

  const int pack = largest_pack(p.group(), rows);
  AttentionChoice build{
      .summary = {.kernel = kKernel,
                  .variant = core::join(name_of(product), ", ", pack,
                                        pack == 1 ? " head" : " heads", " to a tile"),
                  .tile = {rows, Config::kKeys}},
      .tiling = portable::tile_attention(p, pack, rows / pack, Config::kKeys,
                                         section_width(p, search.device, pack)),
      .costs = {.floor_us = memory_floor_us(p, search.device)}};
  const double channels = config.q_columns + portable::round_up(p.v_dim, kSyclPanel);
  const SyclStep step{.operations = 2 * channels * rows * Config::kKeys,
                      .staged = channels * Config::kKeys,
                      .scores = 1.0 * rows * Config::kKeys};
  if (!fit_sycl_build(build, config, search.device, step, channels * rows)) return false;
  build.configure(config, add_launches);
  search.offer(build);
  return true;
}

void offer_sycl_attention(AttentionSearch& search) {
  bool fits = false;
  const AttentionProblem& p = search.problem;
  // V is staged with its scales, for which f16 has no room.
  const bool widened = p.q.dtype == portable::Scalar::f16 && p.v_scale;
  // The first that fits is the one for batch_invariant.
  for (const auto product :
       sycl_products(search.device, widened ? portable::Scalar::f32 : p.q.dtype)) {
    for (const int rows : has_few_queries(search.problem) ? kShortFirst : kTallFirst) {
      fits |= offer_tile(search, product, rows);
    }
  }
  if (!fits) search.refuse(core::join(kKernel, ": no tile of this head size fits local memory"));
}

}  // namespace

extern const AttentionKernel kSyclAttention{offer_sycl_attention};

}  // namespace foveal::planner
