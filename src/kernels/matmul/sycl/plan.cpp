// The builds of the SYCL matmul kernel, which runs any problem where it lies.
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
  oneapi::add_launch(&oneapi::Runtime::matmul, params, config.tile.rows * config.columns(),
                     /*accumulate=*/problem.deterministic == 0, choice, plan);
}

bool offer_tile(MatmulSearch& search, const Config& config) {
  const Tile tile{config.tile.rows, config.columns()};
  MatmulChoice build{
      .summary = {.kernel = kKernel, .variant = name_of(config.tile.product), .tile = tile},
      .tiling =
          portable::tile_matmul(search.problem, tile.rows, tile.columns, Config::kDepth, kBand),
      .costs = {.floor_us = memory_floor_us(search.problem, search.device)}};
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
  for (const auto product : sycl_products(search.device, search.problem.a.dtype)) {
    for (const portable::SyclSums& sums : portable::kSyclMatmulSums) {
      for (const int sub_groups_down : {4, 2, 1}) {
        fits |= offer_tile(search, {{product, sums, sums.rows * sub_groups_down}});
      }
    }
  }
  if (!fits) search.refuse(core::join(kKernel, ": no tile fits local memory"));
}

}  // namespace

extern const MatmulKernel kSyclMatmul{offer_sycl_matmul};

}  // namespace foveal::planner
