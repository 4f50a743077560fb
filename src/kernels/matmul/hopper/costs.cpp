// Times are in microseconds and sizes in megabytes.
#include "kernels/matmul/hopper/plan.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "schedule/costs.h"

namespace foveal::planner {
namespace {

using portable::MatmulAccess;
using portable::MatmulMerge;
using portable::MatmulProblem;
using portable::Scalar;
using portable::TileShape;
using Config = portable::HopperMatmulConfig;
using Rates = decltype(Costs::matmul_hopper);

// Repeated fetches from one group of units are merged on their way to L2.
constexpr int kGroupUnits = 16;
constexpr double kGroups = 7.5;  ///< One of the eight is half the size.
constexpr double kMb = 1e6;

/// What a block loads of one operand in a step, if it has `size` of the tile's extent.
double step_mb(const TileShape& shape, double size) {
  const double loaded = shape.transposed ? portable::round_up(static_cast<int>(size), 64) : size;
  return loaded * shape.depth * portable::bytes_of(shape.dtype) / kMb;
}

double full_step_mb(const MatmulProblem& p, const Config& c) {
  return step_mb(c.a_shape(), std::min(p.m, c.rows)) +
         step_mb(c.b_shape(), std::min(p.n, c.columns));
}

/// How much longer L2 takes over the rows of an operand's boxes than over whole lines. `array` has
/// k on `dim`.
double misalignment(const Rates& k, const portable::Array& array, const TileShape& shape) {
  constexpr portable::i64 kLine = TileShape::kRowBytes;
  const portable::i64 elements = shape.transposed ? std::gcd(array.dim, shape.extent) : array.seq;
  const portable::i64 alignment = std::gcd(elements * portable::bytes_of(shape.dtype), kLine);
  return k.straddle * (1 - static_cast<double>(alignment) / kLine) +
         (alignment <= 16 ? k.sector : 0);
}

/// Of the boxes that some consecutive tiles load, about what share are different ones.
struct Distinct {
  double a;
  double b;
};

Distinct distinct_boxes(int down, int across, int band, int tiles) {
  const double count = std::min(tiles, down * across);
  return {std::min({1.0 * down, count, band + (count - 1) / across}) / count,
          std::min({1.0 * across, count, 1 + (count - 1) / band}) / count};
}

/// For the workers in one group of units. They are consecutive, unless they start while the kernel
/// ahead ends. That scatters clusters, and after a merge's small blocks it scatters single ones.
Distinct distinct_in_group(const HopperMatmulRun& run) {
  const Config& c = run.config;
  const int down = run.tiling.row_blocks;
  const int across = column_blocks(run.tiling);
  const int group = run.in_step ? kGroupUnits / c.cluster() : 1;
  const bool consecutive = c.starts_late != 0
                               ? c.cluster_depth == 1
                               : c.cluster() == 1 && c.merge != MatmulMerge::second_launch;
  if (consecutive) {
    return distinct_boxes(down, across, run.tiling.band.value, std::min(group, run.workers));
  }
  const double chance_to_meet = (group - 1.0) / std::max({run.workers - 1, down * across - 1, 1});
  return {1 / (1 + chance_to_meet * (across - 1)), 1 / (1 + chance_to_meet * (down - 1))};
}

/// The share of an operand's loads that L2 serves. What is multicast is merged no further.
double served_by_l2(const Rates& k, double distinct, int multicast_to) {
  return multicast_to > 1 ? 1.0 / multicast_to : 1 - std::min(k.merged, 1.0) * (1 - distinct);
}

/// A product that lasts meets the power limit, where rereading a for fewer columns costs more clock
/// speed. No product that `foveal tune` times is long enough to show that.
double rereads_at_power_limit(const MatmulProblem& p, const Config& c, const DeviceModel& device) {
  constexpr double kOnsetUs = 250;
  constexpr double kThrottling = 22;
  const double us =
      2.0 * p.m * p.n * p.k * p.outer_batch * p.inner_batch / (device.matrix_tflops * kMb);
  return std::clamp(us / kOnsetUs - 1, 0.0, 1.0) * kThrottling *
         (1.0 / std::max(c.columns, 64) - 1.0 / 256);
}

/// Each resource alone would allow some time. The loads' delays compound, as a 3-norm, and hide
/// behind the tensor cores better than behind each other, as a 6-norm.
double step_us(const MatmulProblem& p, const HopperMatmulRun& run, const DeviceModel& device) {
  const Rates& k = costs_on(device).matmul_hopper;
  const Config& c = run.config;
  const portable::MatmulTiling& t = run.tiling;
  const bool multicasts = c.cluster_tiles() > 1;
  const double blocks = run.workers * c.cluster();
  const double rows = 1.0 * p.m / (t.row_blocks * c.cluster_rows);
  const double columns = 1.0 * p.n / (column_blocks(t) * c.cluster_columns);

  // Under 64 columns, reading a from shared memory takes longer than multiplying it.
  const double flops = 2.0 * c.rows * std::max(c.columns, 32 + c.columns / 2) * c.depth;
  const double busy = blocks / device.compute_units * rows * columns / (c.rows * c.columns);
  const double throttling = k.throttling +
                            k.load_throttling * std::min(1.0 / c.rows + 1.0 / c.columns, 0.02) +
                            k.reread_throttling / std::max(c.columns, 64);
  const double tensor =
      flops * device.compute_units / (device.matrix_tflops * kMb) *
      (k.tensor_share + (throttling + rereads_at_power_limit(p, c, device)) * busy +
       (multicasts ? k.multicast_stalls : 0));
  const double issue = k.loop + k.wgmma_latency * c.row_blocks() * c.depth / 16;
  const double a_extra = misalignment(k, p.a, c.a_shape());
  const double b_extra = misalignment(k, portable::transposed(p).a, c.b_shape());
  const double fill = k.fill_per_mb * (step_mb(c.a_shape(), std::min(p.m, c.rows)) *
                                           (1 + k.misaligned_fill * a_extra / c.cluster_columns) +
                                       step_mb(c.b_shape(), std::min(p.n, c.columns)) *
                                           (1 + k.misaligned_fill * b_extra / c.cluster_rows));
  const double latency = k.refill / (c.stages - 2);
  const Distinct group = distinct_in_group(run);
  const int in_busiest_group =
      std::min(static_cast<int>(std::ceil(run.workers / kGroups)), kGroupUnits / c.cluster());
  const double l2 =
      k.l2_per_mb * in_busiest_group * c.cluster() *
      ((1 + a_extra) * step_mb(c.a_shape(), rows) * served_by_l2(k, group.a, c.cluster_columns) +
       (1 + b_extra) * step_mb(c.b_shape(), columns) * served_by_l2(k, group.b, c.cluster_rows));
  const double memory = (k.memory_share + k.few_blocks * (1 - blocks / device.compute_units) +
                         k.shallow_steps * 64 / c.depth) *
                        run.floor_us * run.workers / t.count / std::max(t.steps, 1);

  const auto cubed = [](double x) { return x * x * x; };
  const double loads = cubed(issue) + cubed(fill) + cubed(latency) + cubed(l2) + cubed(memory);
  return std::cbrt(std::sqrt(loads * loads + cubed(tensor * tensor)));
}

double access_us_per_mb(const Rates& k, MatmulAccess access) {
  if (is_boxes(access)) return k.boxes_per_mb;
  return access == MatmulAccess::pairs ? k.pairs_per_mb : k.elements_per_mb;
}

/// Loads of c are taken to cost what stores of the same shape do.
double finish_us_per_mb(const Rates& k, const HopperMatmulRun& run) {
  const Config& c = run.config;
  double store = access_us_per_mb(k, c.store);
  if (c.stores_boxes()) {
    const double waiting = 1 - 1.0 * (c.box_buffers + c.held_boxes()) / c.boxes(c.out);
    const double before_last = 1 - 1.0 / portable::ceil_div(run.tiling.count, run.workers);
    store =
        (store + k.waiting_boxes_per_mb * waiting * before_last) * portable::bytes_of(c.out) / 2;
  }
  return store + (c.c != Scalar::none ? access_us_per_mb(k, c.c_access) : 0);
}

}  // namespace

int cheapest_band(const MatmulProblem& problem, const Config& config, int workers) {
  constexpr double kMemoryOverL2 = 4;  // What a byte costs.
  const int rows = config.rows * config.cluster_rows;
  const int columns = config.columns * config.cluster_columns;
  const int down = portable::ceil_div(problem.m, rows);
  const int across = portable::ceil_div(problem.n, columns);
  std::pair cheapest{std::numeric_limits<double>::infinity(), 1};
  for (const int tallest : {1, 2, 3, 4, 6, 8, 12, 16, 32}) {
    const int band = portable::ceil_div(down, portable::ceil_div(down, tallest));
    const Distinct group = distinct_boxes(down, across, band, kGroupUnits / config.cluster());
    const Distinct wave = distinct_boxes(down, across, band, workers);
    const double a = (config.cluster_columns > 1 ? 1 : group.a) + kMemoryOverL2 * wave.a;
    const double b = (config.cluster_rows > 1 ? 1 : group.b) + kMemoryOverL2 * wave.b;
    cheapest = std::min(cheapest, {a * rows + b * columns, band});
    if (band == down) break;
  }
  return cheapest.second;
}

ItemCosts hopper_matmul_costs(const MatmulProblem& problem, const HopperMatmulRun& run,
                              const DeviceModel& device) {
  const Rates& k = costs_on(device).matmul_hopper;
  const Config& c = run.config;
  const double sums_mb = 4.0 * c.rows * c.columns / kMb;
  const double warpgroup_mb = sums_mb / c.warpgroups();

  ItemCosts costs{.step_us = step_us(problem, run, device),
                  .item_us = k.item,
                  .launch_us = k.launch + k.first_stage_per_mb * full_step_mb(problem, c) +
                               k.cluster_launch_per_block * c.cluster(),
                  .floor_us = run.floor_us};
  if (c.stores_boxes()) costs.launch_us += k.last_boxes_per_mb * warpgroup_mb;
  if (c.activation != portable::Activation::none)
    costs.launch_us += k.activation_per_mb * warpgroup_mb;
  if (c.cluster_depth > 1) {
    costs.item_us += k.layer_merge + k.layer_merge_per_mb * warpgroup_mb * c.inboxes();
  }
  if (c.merge == MatmulMerge::second_launch) {
    costs.launch_us += k.second_launch;
    costs.store_part_us = k.store_all_per_mb * sums_mb;
    costs.merge_part_us = k.merge_all_per_mb * sums_mb * c.cluster_tiles() * run.tiling.count;
  } else {
    costs.item_us += finish_us_per_mb(k, run) * sums_mb;
    costs.store_part_us = k.count_in + k.store_part_per_mb * sums_mb;
    costs.merge_part_us = k.load_part_per_mb * sums_mb;
  }
  return costs;
}

}  // namespace foveal::planner
