// The builds of the Ampere matmul kernel, which runs any problem.
#include <array>
#include <optional>

#include "base/text.h"
#include "kernels/copy/cuda/launch.h"
#include "kernels/matmul/ampere/config.h"
#include "kernels/registry.h"
#include "runtime/cuda/persistent_launch.h"
#include "schedule/repack.h"
#include "tile/sm80/costs.h"

namespace foveal::planner {
namespace {

using portable::Array;
using portable::bytes_of;
using portable::MatmulProblem;
using portable::Scalar;
using Config = portable::AmpereMatmulConfig;
using Params = portable::AmpereMatmulParams;

constexpr const char* kKernel = "ampere_matmul";
constexpr int kBand = 8;

struct Arrangement {
  Tile tile;
  int row_warps;
  int column_warps;
};

constexpr std::array<Arrangement, 3> kArrangements{
    {{{128, 128}, 2, 2}, {{64, 64}, 2, 2}, {{16, 64}, 1, 4}}};

/// Whether an operand can be read where it lies only down its columns. A copy goes along its rows.
bool read_down(const Array& matrix) {
  return !has_aligned_rows(matrix) && has_aligned_rows(transposed(matrix));
}

int blocks_of(const Config& c, const Multiprocessor& unit) {
  // The accumulators, and what ptxas was seen to need beside them.
  const int registers = c.part_floats() + (c.dtype == Scalar::f32 ? 104 : 96);
  return unit.blocks(c.threads(), registers, c.shared_bytes());
}

/// The most stages with which two blocks fit; failing that, one.
std::optional<Config> fit(Config config, const Multiprocessor& unit) {
  config.depth = portable::kPanelRowBytes / bytes_of(config.dtype);
  for (const int least_blocks : {2, 1}) {
    for (config.stages = 4; config.stages >= 2; --config.stages) {
      config.blocks_per_unit = blocks_of(config, unit);
      if (config.blocks_per_unit >= least_blocks) return config;
    }
  }
  return std::nullopt;
}

void estimate(MatmulChoice& build, const Config& c, const Multiprocessor& unit) {
  const auto& k = unit.costs().matmul_ampere;
  const double outputs = c.rows * c.columns;
  const double line_bytes = c.depth * bytes_of(c.dtype);
  const double product_us = k.product_weight * unit.product_us(2 * outputs * c.depth, c.dtype);
  const double shared_us =
      unit.shared_us(line_bytes * (c.rows * (c.column_warps + 1) + c.columns * (c.row_warps + 1)));
  const double busy_us = std::max(product_us + k.shared_weight * shared_us,
                                  k.load_weight * unit.load_us(line_bytes * (c.rows + c.columns)));
  unit.set_costs(k, build, c, busy_us,
                 std::max(k.lone_step * busy_us, k.refill_us / (c.stages - 1)), outputs);
}

cuda::KernelSource source_of(const Config& config) {
  return cuda::kernel_source<Params>({.name = "foveal_ampere_matmul",
                                      .header = "kernels/matmul/ampere/device/kernel.h",
                                      .function = "cuda::ampere_matmul",
                                      .config_type = "portable::AmpereMatmulConfig",
                                      .params_type = "portable::AmpereMatmulParams",
                                      .threads = config.threads(),
                                      .blocks_per_unit = config.blocks_per_unit},
                                     config);
}

void add_launches(const Config& config, const MatmulProblem& problem, const MatmulChoice& choice,
                  Plan<MatmulProblem>& plan) {
  cuda::add_copies(problem, choice.copies, plan);
  const Params params{.tiling = choice.tiling};
  cuda::add_persistent_launch(source_of(config), config, params, choice, plan);
}

void offer_ampere_matmul(MatmulSearch& search) {
  if (!runs_ampere_kernels(search, kKernel)) return;
  const MatmulProblem& p = search.problem;
  const Multiprocessor unit(search.device);
  std::vector<std::string> copies;
  if (!has_aligned_rows(p.a) && !read_down(p.a)) copies.emplace_back("a");
  if (!has_aligned_rows(p.b) && !read_down(p.b)) copies.emplace_back("b");

  const Repacking<MatmulProblem> repacking = repack(p, copies);
  bool fits = false;
  for (const auto& [tile, row_warps, column_warps] : kArrangements) {
    // The split operands of f32 leave no room for a patch of 64 x 64.
    const bool halves_patch = p.a.dtype == Scalar::f32 && tile.rows > 64;
    const std::optional<Config> config = fit({.dtype = p.a.dtype,
                                              .rows = tile.rows,
                                              .columns = tile.columns,
                                              .row_warps = row_warps,
                                              .column_warps = column_warps * (halves_patch ? 2 : 1),
                                              .a_transposed = read_down(repacking.problem.a),
                                              .b_transposed = !read_down(repacking.problem.b)},
                                             unit);
    if (!config) continue;
    fits = true;
    MatmulChoice build{
        .summary = {.kernel = kKernel,
                    .variant = core::join("steps of ", config->depth),
                    .tile = tile,
                    .stages = config->stages},
        .tiling = portable::tile_matmul(p, tile.rows, tile.columns, config->depth, kBand),
        .costs = {.launch_us = repacking.time_us(search.device),
                  .floor_us = memory_floor_us(p, search.device)},
        .copies = copies};
    estimate(build, *config, unit);
    build.configure(*config, add_launches);
    search.offer(build);
  }
  if (!fits) search.refuse(core::join(kKernel, ": no tile fits shared memory"));
}

}  // namespace

extern const MatmulKernel kAmpereMatmul{offer_ampere_matmul};

}  // namespace foveal::planner
