// The builds of the plain SYCL attention kernel, which runs any problem where it lies.
#include <array>

#include "base/text.h"
#include "kernels/registry.h"
#include "ops/attention/key_list.h"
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

void add_launches(const Config& config, const AttentionProblem& problem,
                  const AttentionChoice& choice, Plan<AttentionProblem>& plan) {
  const portable::SyclAttentionParams params{
      .tiling = choice.tiling,
      .config = config,
      .pack = portable::Divisor(choice.tiling.pack),
      .page_size = portable::Divisor(std::max(problem.kv_extent, 1))};
  // Each row keeps its maximum and its sum beside its values.
  const std::size_t floats = static_cast<std::size_t>(config.tile.rows) * (problem.v_dim + 2);
  plan.launches.push_back(
      oneapi::launch_of(&oneapi::Runtime::attention, params, {floats}, choice, plan));
}

bool offer_tile(AttentionSearch& search, int rows, bool listed) {
  const AttentionProblem& p = search.problem;
  const Config config{{sums_for(rows, p.v_dim), rows}, portable::round_up(p.head_dim, kSyclPanel)};
  if (config.tile.items() > portable::kSyclMaxItems) return false;

  const int pack = best_pack(p, rows);
  AttentionChoice build{
      .summary = {.kernel = kKernel,
                  .variant = core::join(pack, pack == 1 ? " head" : " heads", " to a tile"),
                  .tile = {rows, Config::kKeys}},
      .tiling = portable::tile_attention(p, pack, p.tile_queries(rows / pack), Config::kKeys,
                                         section_width(p, search.device, pack)),
      .costs = {.floor_us = memory_floor_us(p, search.device)},
      .listed = listed};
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
  const AttentionProblem& p = search.problem;
  if (const char* reason = portable::refusal_of_places(p))
    return search.refuse(core::join(kKernel, ": ", reason));
  bool fits = false;
  // Where DPAS has offered, these run only if they are asked for.
  const bool listed = search.choices.empty();
  // The first that fits is the one for batch_invariant.
  for (const int rows : has_few_queries(p) || p.key_indices ? kShortFirst : kTallFirst) {
    fits |= offer_tile(search, rows, listed);
  }
  if (!fits) search.refuse(core::join(kKernel, ": no tile of this head size fits local memory"));
}

}  // namespace

extern const AttentionKernel kSyclAttention{.offer = offer_sycl_attention,
                                            .takes_key_indices = true};

}  // namespace foveal::planner
