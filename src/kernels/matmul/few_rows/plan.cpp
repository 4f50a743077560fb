// The builds of the kernel for a few rows of a and quantised weights, their costs and their launch.
#include <array>
#include <cmath>

#include "base/text.h"
#include "kernels/matmul/few_rows/config.h"
#include "kernels/registry.h"
#include "runtime/cuda/launch.h"
#include "schedule/repack.h"
#include "tile/sm80/costs.h"

namespace foveal::planner {
namespace {

using portable::Array;
using portable::bytes_of;
using portable::ceil_div;
using portable::MatmulProblem;
using portable::Packing;
using portable::Scalar;
using Config = portable::FewRowsConfig;
using Operands = portable::FewRowsOperands;
using Params = portable::FewRowsParams;

constexpr const char* kKernel = "few_rows";
constexpr int kMostRows = 16;

struct Block {
  int strips;
  int warps;
  int on_unit;  ///< As many as leave each lane the registers for one step.
};
constexpr auto kBlocks =
    std::to_array<Block>({{1, 16, 2}, {1, 8, 3}, {2, 16, 1}, {2, 8, 2}, {2, 4, 4}, {4, 4, 4}});

/// Whether its strides are not negative, and every offset in it has 32 bits.
bool is_near(const Array& array, int rows, int columns) {
  const double last = (rows - 1.0) * static_cast<double>(array.seq) +
                      (columns - 1.0) * static_cast<double>(array.dim);
  return array.seq >= 0 && array.dim >= 0 && last * bytes_of(array.dtype) < 0x1p31;
}

bool loads_b(const MatmulProblem& p) {
  if (p.b_packing == 0) return has_aligned_rows(transposed(p.b)) && is_near(p.b, p.k, p.n);
  const int blocks = p.k / Packing::kRows;
  return p.b.alignment >= 8 && p.b.dim % 2 == 0 && (p.b.seq == Packing::kWords || blocks == 1) &&
         is_near(p.b, blocks, ceil_div(p.n, Packing::kColumns));
}

/// The other kernels take all that it does, so it gives no reasons.
bool takes(const MatmulProblem& p) {
  const auto covers_steps = [&](const Array& scale) {
    const auto [row_shift, column_shift] = p.b_blocks;
    return (scale.seq == 0 || 1 << row_shift >= Config::kDepth) &&
           is_near(scale, ((p.k - 1) >> row_shift) + 1, ((p.n - 1) >> column_shift) + 1);
  };
  const bool pairs_columns = p.b_packing == 0 || result_columns(p) == p.n || p.n % 4 == 0;
  return bytes_of(p.a.dtype) == 2 && bytes_per_weight(p) <= 1 && p.m <= kMostRows && !p.offsets &&
         p.outer_batch * p.inner_batch == 1 && p.k > 0 && p.k % 16 == 0 && !scales_a_first(p) &&
         covers_steps(p.b_scale) && covers_steps(p.b_zero) &&
         (!p.b_zero || p.b_zero.dtype == Scalar::i8) && pairs_columns && has_aligned_rows(p.a) &&
         is_near(p.a, p.m, p.k) && loads_b(p);
}

/// The limits are where ptxas starts to spill.
bool fits_registers(const Config& c) {
  const int step = c.strips * (c.packed() ? 8 : 16) + 2 * c.rows;
  const int sums = c.strips * c.rows / 2;
  const int scales = 4 * c.strips * (c.scales_steps + c.has_zeros);
  return step + sums + scales + 28 <= 65536 / (c.threads() * c.blocks_per_unit) / 8 * 8;
}

/// A step is as slow as one warp's latency, the SM's work or memory; and slower where they are
/// close, as a 4-norm.
ItemCosts costs_of(const Config& c, const MatmulProblem& p, const MatmulChoice& build,
                   const DeviceModel& device) {
  const auto& k = costs_on(device).matmul_few_rows;
  const double floor_us = memory_floor_us(p, device);
  const int waves = ceil_div(build.tiling.count, build.summary.workers);
  const int blocks = ceil_div(ceil_div(build.tiling.count, waves), device.compute_units);
  const double work = c.packed() ? c.strips * k.packed_strip_us + p.m * k.packed_row_us
                                 : c.strips * k.strip_us + p.m * k.row_us;
  double powers = 0;
  for (const double us : {k.latency_us + k.lone_warp * work, blocks * c.warps * work,
                          k.memory_share * floor_us / waves / build.tiling.steps})
    powers += us * us * us * us;
  return {.step_us = std::sqrt(std::sqrt(powers)),
          .item_us = k.item_us,
          .launch_us = k.launch_us + k.last_step * blocks * c.warps * work,
          .floor_us = floor_us};
}

Operands operands_of(const MatmulProblem& p) {
  const auto bytes = [](const Array& array, portable::i64 stride) {
    return static_cast<portable::u32>(stride * bytes_of(array.dtype));
  };
  const auto by_groups = [&](const Array& array) {
    return Operands::ByGroups{static_cast<const char*>(array.data), bytes(array, array.seq),
                              bytes(array, array.dim)};
  };
  return {.a = static_cast<const char*>(p.a.data),
          .b = static_cast<const char*>(p.b.data),
          .a_row = bytes(p.a, p.a.seq),
          .b_column = bytes(p.b, p.b.dim),
          .m = p.m,
          .n = p.n,
          .k = p.k,
          .blocks = p.b_blocks,
          .scales = by_groups(p.b_scale),
          .zeros = by_groups(p.b_zero)};
}

/// A block for each tile, since the device deals those more evenly than a loop would.
void add_launches(const Config& c, const MatmulProblem& /*problem*/, const MatmulChoice& choice,
                  Plan<MatmulProblem>& plan) {
  cuda::add_launch(plan,
                   cuda::kernel_source<Params>({.name = "foveal_few_rows",
                                                .header = "kernels/matmul/few_rows/device/kernel.h",
                                                .function = "cuda::few_rows",
                                                .config_type = "portable::FewRowsConfig",
                                                .params_type = "portable::FewRowsParams",
                                                .threads = c.threads(),
                                                .blocks_per_unit = c.blocks_per_unit},
                                               c),
                   {.blocks = choice.tiling.count,
                    .threads = c.threads(),
                    .shared_bytes = c.shared_bytes(),
                    .overlap_previous = true},
                   [](const MatmulProblem& p, const Call& /*call*/) {
                     return Params{operands_of(p), p};
                   });
}

void offer_build(MatmulSearch& search, const Config& c) {
  const MatmulProblem& p = search.problem;
  MatmulChoice build{
      .summary = {.kernel = kKernel,
                  .variant = core::join(c.warps, " warps share k"),
                  .tile = {c.rows, c.result_columns()},
                  .stages = 1,
                  .workers = search.device.compute_units * c.blocks_per_unit},
      .tiling = tile_matmul(p, c.rows, c.result_columns(), c.warps * Config::kDepth, /*band=*/1)};
  build.costs = costs_of(c, p, build, search.device);
  build.configure(c, add_launches);
  search.offer(build, Schedule::data_parallel);
}

/// For tiles of `rows`.
void offer_builds(MatmulSearch& search, int rows) {
  const MatmulProblem& p = search.problem;
  // Its blocks would not keep to the units that a caller leaves it.
  if (!takes(p) || search.options.compute_units || !runs_ampere_kernels(search, kKernel)) return;
  for (const Block& block : kBlocks) {
    const Config c{.a = p.a.dtype,
                   .b = p.b.dtype,
                   .out = p.out.dtype,
                   .c = p.c.dtype,
                   .bias = p.bias.dtype,
                   .a_scale = p.a_scale.dtype,
                   .b_scale = p.b_scale.dtype,
                   .activation = p.activation,
                   .scales_steps = scales_b_first(p) ? 1 : 0,
                   .has_zeros = p.b_zero ? 1 : 0,
                   .rows = rows,
                   .strips = block.strips,
                   .warps = block.warps,
                   .blocks_per_unit = block.on_unit};
    if (fits_registers(c)) offer_build(search, c);
  }
}

void offer_few_rows(MatmulSearch& search) {
  offer_builds(search, portable::round_up(search.problem.m, 8));
}

void offer_both_heights(MatmulSearch& search) {
  for (const int rows : {8, kMostRows}) offer_builds(search, rows);
}

}  // namespace

extern const MatmulKernel kFewRows{.offer = offer_few_rows,
                                   .list = list_builds_of_one_row<offer_both_heights>,
                                   .takes_special_forms = true};

}  // namespace foveal::planner
