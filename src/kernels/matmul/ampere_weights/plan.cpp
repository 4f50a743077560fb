// The builds of the kernel for quantised and grouped products, and for activations.
#include <array>

#include "base/text.h"
#include "kernels/matmul/ampere_weights/config.h"
#include "kernels/registry.h"
#include "ops/matmul/groups.h"
#include "ops/matmul/validate.h"
#include "ops/matmul/weights.h"
#include "runtime/cuda/persistent_launch.h"
#include "schedule/repack.h"
#include "tile/sm80/costs.h"

namespace foveal::planner {
namespace {

using portable::bytes_of;
using portable::MatmulProblem;
using portable::OperandLoads;
using portable::Scalar;
using Config = portable::AmpereWeightsConfig;
using Params = portable::AmpereWeightsParams;

constexpr const char* kKernel = "ampere_weights";
constexpr int kBand = 16;

/// Null if it can run the problem.
const char* refusal_of(const MatmulProblem& p) {
  if (p.a.dtype == Scalar::f32) return "takes no float32 a";
  if ((scales_a_first(p) && p.a_blocks.column_shift == 0) ||
      (scales_b_first(p) && p.b_blocks.row_shift == 0)) {
    return "takes an a_scale or b_scale that changes along k only by blocks";
  }
  if (p.b_zero && p.b_zero.dtype != Scalar::i8) return "takes only integer zeros";
  if (p.b_packing != 0 && p.n != result_columns(p) &&
      result_columns(p) % portable::Packing::kColumns != 0) {
    return "takes swiglu over a 4-bit b only if each half is a multiple of 16 columns";
  }
  return nullptr;
}

OperandLoads loads_of_b(const MatmulProblem& p) {
  if (p.b_packing != 0) {
    const bool aligned = p.b.alignment >= 16 && (p.b.batch | p.b.head | p.b.seq | p.b.dim) % 4 == 0;
    return aligned ? OperandLoads::along_depth : OperandLoads::by_elements;
  }
  if (has_aligned_rows(transposed(p.b))) return OperandLoads::along_depth;
  const bool halves_aligned = p.n == result_columns(p) || result_columns(p) % 8 == 0;
  return bytes_of(p.b.dtype) == 2 && has_aligned_rows(p.b) && halves_aligned
             ? OperandLoads::across_depth
             : OperandLoads::by_elements;
}

Config features_of(const MatmulProblem& p) {
  Config c{.a = p.a.dtype,
           .b = p.b.dtype,
           .a_scale = scales_a_first(p) ? p.a_scale.dtype : Scalar::none,
           .b_scale = scales_b_first(p) ? p.b_scale.dtype : Scalar::none,
           .has_zeros = p.b_zero ? 1 : 0,
           .gated = p.n != result_columns(p),
           .a_loads = has_aligned_rows(p.a) ? OperandLoads::along_depth : OperandLoads::by_elements,
           .b_loads = loads_of_b(p)};
  c.group = c.packed() ? 1 << p.b_blocks.row_shift : c.depth();
  return c;
}

/// Takes the most stages with which two blocks fit; failing that, one. False if none does.
bool fit(Config& c, const Multiprocessor& unit) {
  // The sums, and what ptxas was seen to need beside them.
  const int registers = c.part_floats() * (c.scales_groups() ? 2 : 1) + 112;
  for (const int least_blocks : {2, 1}) {
    for (c.stages = 4; c.stages >= 2; --c.stages) {
      c.blocks_per_unit = unit.blocks(c.threads(), registers, c.shared_bytes());
      if (c.blocks_per_unit >= least_blocks) return true;
    }
  }
  return false;
}

/// Of the tiles, if the groups are even.
double share_with_rows(const MatmulProblem& p, const portable::MatmulTiling& tiling) {
  if (!p.offsets) return 1;
  const int used = std::clamp(p.groups, 1, p.m);
  const double blocks = 1.0 * used * portable::ceil_div(portable::ceil_div(p.m, used), tiling.rows);
  return std::min(blocks / tiling.row_blocks, 1.0);
}

void estimate(MatmulChoice& build, const MatmulProblem& p, const Config& c,
              const Multiprocessor& unit) {
  const auto& k = unit.costs().matmul_ampere;
  const double outputs = c.rows * Config::kColumns;
  const double product_us =
      k.product_weight * unit.product_us(2 * outputs * c.depth(), c.products());
  // Each of the four warps reads all of a.
  const double shared_us = unit.shared_us(2.0 * c.stage_bytes() + 3.0 * c.a_bytes());
  const double share = share_with_rows(p, build.tiling);
  const double busy_us = share * std::max(product_us + k.shared_weight * shared_us,
                                          k.load_weight * unit.load_us(c.stage_bytes()));
  unit.set_costs(k, build, c, busy_us,
                 std::max(k.lone_step * busy_us, share * k.refill_us / (c.stages - 1)), outputs);
  build.costs.steps_vary = static_cast<bool>(p.offsets);
}

std::string variant_of(const Config& c) {
  const auto slowly = [](OperandLoads loads, const char* name) {
    return loads == OperandLoads::by_elements ? core::join(", ", name, " read by elements") : "";
  };
  return core::join("steps of ", c.depth(), slowly(c.a_loads, "a"), slowly(c.b_loads, "b"));
}

void add_launches(const Config& config, const MatmulProblem& /*problem*/,
                  const MatmulChoice& choice, Plan<MatmulProblem>& plan) {
  cuda::add_persistent_launch(
      cuda::kernel_source<Params>({.name = "foveal_ampere_weights",
                                   .header = "kernels/matmul/ampere_weights/device/kernel.h",
                                   .function = "cuda::ampere_weights",
                                   .config_type = "portable::AmpereWeightsConfig",
                                   .params_type = "portable::AmpereWeightsParams",
                                   .threads = config.threads(),
                                   .blocks_per_unit = config.blocks_per_unit},
                                  config),
      config, Params{.tiling = choice.tiling}, choice, plan);
}

void offer_ampere_weights(MatmulSearch& search) {
  const MatmulProblem& p = search.problem;
  if (core::special_form(p) == nullptr || !runs_ampere_kernels(search, kKernel)) return;
  if (const char* reason = refusal_of(p)) return search.refuse(core::join(kKernel, ": ", reason));
  const Multiprocessor unit(search.device);
  Config c = features_of(p);
  for (const int rows : {8, 16, 32, 64}) {
    c.rows = rows;
    const bool spills = rows == 64 && c.groups() > 1;
    if (spills || !fit(c, unit)) continue;
    const int columns = c.result_columns();
    MatmulChoice build{.summary = {.kernel = kKernel,
                                   .variant = variant_of(c),
                                   .tile = {rows, columns},
                                   .stages = c.stages},
                       .tiling = p.offsets ? tile_groups(p, rows, columns, c.depth())
                                           : tile_matmul(p, rows, columns, c.depth(), kBand),
                       .costs = {.floor_us = memory_floor_us(p, search.device)}};
    estimate(build, p, c, unit);
    build.configure(c, add_launches);
    search.offer(build);
  }
}

}  // namespace

extern const MatmulKernel kAmpereWeights{.offer = offer_ampere_weights,
                                         .takes_special_forms = true};

}  // namespace foveal::planner
