// The builds of the plain SYCL matmul kernel, which runs any problem where it lies.
#include "kernels/matmul/sycl/plan.h"

#include "base/text.h"
#include "kernels/registry.h"
#include "runtime/sycl/launch.h"
#include "tile/sycl/costs.h"

namespace foveal::planner {
namespace {

using portable::MatmulProblem;
using Config = portable::SyclMatmulConfig;

constexpr const char* kKernel = "sycl_matmul";
constexpr int kBand = 8;

void add_launches(const Config& config, const MatmulProblem& problem, const MatmulChoice& choice,
                  Plan<MatmulProblem>& plan) {
  const portable::SyclMatmulParams params{.tiling = choice.tiling, .config = config};
  const oneapi::Slots slots{static_cast<std::size_t>(config.tile.rows) * config.columns(),
                            /*accumulate=*/problem.deterministic == 0};
  plan.launches.push_back(oneapi::launch_of(&oneapi::Runtime::matmul, params, slots, choice, plan));
}

bool offer_tile(MatmulSearch& search, const Config& config, bool listed) {
  const Tile tile{config.tile.rows, config.columns()};
  MatmulChoice build{.summary = {.kernel = kKernel, .tile = tile},
                     .tiling = portable::tile_matmul(search.problem, tile.rows, tile.columns,
                                                     Config::kDepth, kBand),
                     .costs = {.floor_us = memory_floor_us(search.problem, search.device)},
                     .listed = listed};
  const double results = tile.rows * tile.columns;
  const SyclStep step{.operations = 2 * results * Config::kDepth,
                      .staged = 1.0 * (tile.rows + tile.columns) * Config::kDepth};
  if (!fit_sycl_build(build, config, search.device, step, results)) return false;
  build.configure(config, add_launches);
  search.offer(build);
  return true;
}

void offer_sycl_matmul(MatmulSearch& search) {
  bool fits = false;
  // Where DPAS has offered, these run only if they are asked for.
  const bool listed = search.choices.empty();
  for (const portable::SyclSums& sums : portable::kSyclMatmulSums) {
    for (const int sub_groups_down : {4, 2, 1}) {
      fits |= offer_tile(search, {{sums, sums.rows * sub_groups_down}}, listed);
    }
  }
  if (!fits) search.refuse(core::join(kKernel, ": no tile fits local memory"));
}

}  // namespace

void run_plain_sycl_matmul(const MatmulProblem& problem, const Call& call) {
  constexpr portable::SyclSums kSums = portable::kSyclMatmulSums[1];
  constexpr Config kConfig{{kSums, 2 * kSums.rows}};
  constexpr int kMostWorkers = 1 << 16;
  const portable::MatmulTiling tiling =
      portable::tile_matmul(problem, kConfig.tile.rows, kConfig.columns(), Config::kDepth, kBand);
  const portable::Partition whole_tiles{std::min(tiling.count, kMostWorkers), tiling.count};
  oneapi::runtime().matmul({call.device, call.context.stream},
                           {problem, tiling, {whole_tiles}, kConfig});
}

extern const MatmulKernel kSyclMatmul{offer_sycl_matmul};

}  // namespace foveal::planner
