// The builds of the CDNA matmul kernel.
#include <array>

#include "base/text.h"
#include "kernels/copy/cuda/launch.h"
#include "kernels/matmul/cdna/config.h"
#include "kernels/registry.h"
#include "runtime/hip/persistent_launch.h"
#include "tile/cdna/costs.h"

namespace foveal::planner {
namespace {

using portable::Array;
using portable::CdnaOperandConfig;
using portable::MatmulProblem;
using Config = portable::CdnaMatmulConfig;
using Params = portable::CdnaMatmulParams;

constexpr const char* kKernel = "cdna_matmul";
/// A die's 32 or more workers then cover about 4 x 8 tiles.
constexpr int kBand = 4;
constexpr int kMostBlocks = 4;

struct Arrangement {
  CdnaOperandConfig a, b;
};

constexpr std::array<Arrangement, 4> kArrangements{
    {{{256, 2}, {256, 4}}, {{128, 2}, {128, 2}}, {{64, 2}, {64, 2}}, {{32, 1}, {128, 4}}}};

/// Of a matrix whose rows are a tile's lines.
bool is_loadable(const Array& matrix, int lines, int depth) {
  return has_whole_chunks(matrix, depth) ||
         (!has_aligned_rows(matrix) && has_whole_chunks(transposed(matrix), lines));
}

CdnaOperandConfig reading(CdnaOperandConfig operand, const Array& matrix, const CdnaUnit& unit) {
  operand.transposed = !has_aligned_rows(matrix);
  if (operand.transposed != 0)
    operand.spread = unit.spread(matrix.dtype, operand.wave_lines() / 32);
  return operand;
}

int blocks_of(const Config& c, const CdnaUnit& unit) {
  const int sums = c.a.lines * c.b.lines / c.threads();
  const int loads = (c.tile_bytes(c.a) + c.tile_bytes(c.b)) / 4 / c.threads();
  const int operands = (c.a.wave_lines() + c.b.wave_lines()) / 4;
  // With what the compiler was seen to need beside those.
  return unit.blocks(c.waves(), sums + loads + operands + 48, c.lds_bytes(), kMostBlocks);
}

/// A second stage saves a barrier, which is not worth a block.
Config fit(Config config, const CdnaUnit& unit) {
  Config single = config;
  single.stages = 1;
  if (blocks_of(single, unit) > blocks_of(config, unit)) config = single;
  config.blocks_per_unit = blocks_of(config, unit);
  return config;
}

void estimate(MatmulChoice& build, const Config& c, const CdnaUnit& unit, int rows) {
  const auto& k = unit.costs().matmul_cdna;
  constexpr double kLine = portable::kLdsPanelBytes;
  const double product_us =
      k.product_weight * unit.product_us(2.0 * c.a.lines * c.b.lines * c.depth(), c.dtype);
  const double lds_us =
      unit.lds_us(kLine * (c.a.lines * (c.b.waves + 1) + c.b.lines * (c.a.waves + 1)));
  const double busy_us = std::max(product_us + k.lds_weight * lds_us,
                                  k.load_weight * unit.load_us(kLine * (rows + c.b.lines)));
  const double lone_us = c.waves() > portable::kSimds ? busy_us : k.lone_step * busy_us;
  unit.set_costs(k, build, c, busy_us, std::max(lone_us, k.step_us), rows * c.b.lines);
}

void add_launches(const Config& config, const MatmulProblem& problem, const MatmulChoice& choice,
                  Plan<MatmulProblem>& plan) {
  cuda::add_copies(problem, choice.copies, plan, hip::backend());
  const cuda::KernelEntry entry{
      .name = "foveal_cdna_matmul",
      .header = "kernels/matmul/cdna/device/kernel.h",
      .function = "hip::cdna_matmul",
      .config_type = "portable::CdnaMatmulConfig",
      .params_type = "portable::CdnaMatmulParams",
      .threads = config.threads(),
      .blocks_per_unit = config.blocks_per_unit * config.waves() / portable::kSimds};
  hip::add_persistent_launch(cuda::kernel_source<Params>(entry, config), config,
                             Params{.tiling = choice.tiling}, choice, plan);
}

void offer_cdna_matmul(MatmulSearch& search) {
  const MatmulProblem& p = search.problem;
  const CdnaUnit unit(search.device);
  std::vector<std::string> copies;
  if (!is_loadable(p.a, p.m, p.k)) copies.emplace_back("a");
  if (!is_loadable(transposed(p.b), p.n, p.k)) copies.emplace_back("b");
  const Repacking<MatmulProblem> repacking = repack(p, copies);

  bool fits = false;
  for (const auto& [a, b] : kArrangements) {
    const Config config = fit({.dtype = p.a.dtype,
                               .a = reading(a, repacking.problem.a, unit),
                               .b = reading(b, transposed(repacking.problem.b), unit)},
                              unit);
    if (config.blocks_per_unit == 0) continue;
    fits = true;
    MatmulChoice build{
        .summary = {.kernel = kKernel,
                    .variant = core::join(config.waves(), " waves, steps of ", config.depth()),
                    .tile = {a.lines, b.lines},
                    .stages = config.stages},
        .tiling = portable::tile_matmul(p, a.lines, b.lines, config.depth(), kBand),
        .costs = {.launch_us = repacking.time_us(search.device),
                  .floor_us = memory_floor_us(p, search.device)},
        .copies = copies};
    estimate(build, config, unit, std::min(a.lines, p.m));
    build.configure(config, add_launches);
    search.offer(build);
  }
  if (!fits) search.refuse(core::join(kKernel, ": no tile fits a compute unit"));
}

}  // namespace

extern const MatmulKernel kCdnaMatmul{offer_cdna_matmul};

}  // namespace foveal::planner
