// The builds of the DPAS matmul kernel, for operands that block loads can read.
#include <cstdint>
#include <optional>

#include "base/text.h"
#include "kernels/matmul/sycl/plan.h"
#include "kernels/registry.h"
#include "runtime/sycl/launch.h"
#include "tile/xe/costs.h"

namespace foveal::planner {
namespace {

using namespace portable;
using Build = XeMatmulBuild;

constexpr const char* kKernel = "xe_matmul";
constexpr int kBand = 4;

struct Operand {
  XeExtent extent;
  bool by_columns = false;
};

std::optional<XeExtent> extent_by_rows(const Array& x, i64 rows, i64 columns) {
  constexpr int kAligned = kXeSurfaceBytes / 2;
  const i64 width = 2 * columns;
  const i64 pitch = rows == 1 ? round_up<i64>(width, 16) : 2 * x.seq;
  const bool fits = x.dim == 1 && x.alignment >= 16 && x.batch % kAligned == 0 &&
                    x.head % kAligned == 0 && width >= kXeSurfaceBytes && width % 4 == 0 &&
                    pitch >= width && pitch % 16 == 0 && pitch <= kXeMaxSurface && rows > 0 &&
                    rows <= kXeMaxSurface;
  if (!fits) return {};
  return XeExtent{static_cast<i32>(width), static_cast<i32>(rows), static_cast<i32>(pitch)};
}

std::optional<Operand> operand_of(const Array& x, i64 rows, i64 columns) {
  if (const auto extent = extent_by_rows(x, rows, columns)) return Operand{*extent, false};
  // NOLINTNEXTLINE(readability-suspicious-call-argument)
  if (const auto extent = extent_by_rows(transposed(x), columns, rows))
    return Operand{*extent, true};
  return {};
}

void add_launches(const XeMatmulParams& config, const MatmulProblem& problem,
                  const MatmulChoice& choice, Plan<MatmulProblem>& plan) {
  XeMatmulParams params = config;
  params.tiling = choice.tiling;
  const auto planned =
      oneapi::launch_of(&oneapi::Runtime::xe_matmul, params,
                        {.floats = Build::kRows * Build::kColumns,
                         .accumulate = problem.deterministic == 0,
                         .in_group = static_cast<std::size_t>(params.sub_groups())},
                        choice, plan);
  // A plan knows addresses only to 16 bytes, so block loads may turn out not to suit a call.
  plan.launches.emplace_back([planned](MatmulProblem& p, const Call& call) {
    const auto bits =
        reinterpret_cast<std::uintptr_t>(p.a.data) | reinterpret_cast<std::uintptr_t>(p.b.data);
    bits % kXeSurfaceBytes == 0 ? planned(p, call) : run_plain_sycl_matmul(p, call);
  });
}

void offer_tile(MatmulSearch& search, const XeMatmulParams& config) {
  const Tile tile{Build::kRows << config.down_bits, Build::kColumns << config.across_bits};
  const auto order = [](bool by_columns) { return by_columns ? "columns" : "rows"; };
  MatmulChoice build{
      .summary = {.kernel = kKernel,
                  .variant = core::join("a by ", order(config.build.a_by_columns), ", b by ",
                                        order(config.build.b_by_columns)),
                  .tile = tile},
      .tiling = tile_matmul(search.problem, tile.rows, tile.columns, Build::kDepth, kBand),
      .costs = {.launch_us = search.device.launch_us,
                .floor_us = memory_floor_us(search.problem, search.device)}};
  const XeWork work{.sub_groups = config.sub_groups(),
                    .operations = 2.0 * Build::kRows * Build::kColumns * Build::kDepth,
                    .instructions = config.build.a_by_columns ? 110.0 : 50.0,
                    .bytes = 2.0 * (tile.rows + tile.columns) * Build::kDepth,
                    .runs = Build::kRows};
  if (!fit_xe_build(build, costs_on(search.device).matmul_xe, search.device, work)) return;
  build.configure(config, add_launches);
  search.offer(build);
}

void offer_xe_matmul(MatmulSearch& search) {
  const MatmulProblem& p = search.problem;
  if (!has_dpas(search.device)) return;
  if (bytes_of(p.a.dtype) != 2 || p.b.dtype != p.a.dtype) {
    return search.refuse(core::join(kKernel, ": takes only float16 and bfloat16"));
  }
  const auto a = operand_of(p.a, p.m, p.k);
  const auto b = operand_of(p.b, p.k, p.n);
  if (!a || !b) {
    return search.refuse(core::join(kKernel, ": needs the rows or the columns of ", a ? "b" : "a",
                                    " contiguous, of an even length from 32 up, and aligned to 16 "
                                    "bytes, and each matrix to 64"));
  }
  constexpr std::pair<int, int> kShapes[] = {{3, 2}, {2, 1}, {1, 0}, {0, 1}};
  for (const auto& [down_bits, across_bits] : kShapes) {
    offer_tile(search, {.build = {p.a.dtype, a->by_columns, b->by_columns},
                        .a = a->extent,
                        .b = b->extent,
                        .down_bits = down_bits,
                        .across_bits = across_bits});
  }
}

}  // namespace

extern const MatmulKernel kXeMatmul{offer_xe_matmul};

}  // namespace foveal::planner
