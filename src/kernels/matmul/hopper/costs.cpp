// The constants come from least-squares fits to the logarithms of times measured on an H100 SXM,
// over the candidates of random shapes; README.md has the method. Times are in
// microseconds and sizes in megabytes.
#include "kernels/matmul/hopper/plan.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "schedule/clusters.h"

namespace foveal::planner {
namespace {

using portable::MatmulAccess;
using portable::MatmulMerge;
using portable::MatmulProblem;
using portable::Scalar;
using portable::TileShape;
using Config = portable::HopperMatmulConfig;

// A step on the tensor cores, as a share of the data sheet's time.
constexpr double kTensorShare = 0.904;
constexpr double kThrottling = 0.192;        ///< More, as the clock drops with every unit busy.
constexpr double kLoadThrottling = 3.8;      ///< Likewise, times the loads for each product.
constexpr double kRereadThrottling = 4.16;   ///< Likewise, over the columns that share a's reads.
constexpr double kMulticastStalls = 0.0121;  ///< More, if blocks wait for each other's stages.
// A step's loop and loads.
constexpr double kLoop = 0.0441;
constexpr double kWgmmaLatency = 0.00959;  ///< Of each instruction on one accumulator.
constexpr double kFillPerMb = 1.27;        ///< Into one block's shared memory.
constexpr double kRefill = 0.622;          ///< A stage's latency, over the spare stages.
constexpr double kL2PerMb = 0.896;         ///< Out of L2, into one group of units.
constexpr double kMemoryShare = 1.03;      ///< Of the data sheet's time.
constexpr double kFewBlocks = 0.0466;      ///< More, as the share of idle units goes to 1.
// Repeated fetches from one group of units are merged on their way to L2.
constexpr int kGroupUnits = 16;
constexpr double kGroups = 7.5;    ///< One of the eight is half the size.
constexpr double kMerged = 0.731;  ///< The share that is.
// More out of L2 for a box's row that straddles two lines, and for one that also splits a sector.
constexpr double kStraddle = 0.297;
constexpr double kSector = 0.0695;
constexpr double kMisalignedFill = 38.4;  ///< Their weight in the block's own fill.
// An item.
constexpr double kItem = 0.012;
constexpr double kBoxesPerMb = 7.66;         ///< Of sums, as are the other rates from here on.
constexpr double kWaitingBoxesPerMb = 8.24;  ///< More, for those that must wait for a buffer.
constexpr double kPairsPerMb = 15.1;
constexpr double kElementsPerMb = 22.2;
constexpr double kLayerMerge = 0.111;
constexpr double kLayerMergePerMb = 21.7;  ///< Into one block.
// Parts.
constexpr double kCountIn = 1.39;
constexpr double kStorePartPerMb = 12.9;
constexpr double kLoadPartPerMb = 14;
constexpr double kSecondLaunch = 1.22;
constexpr double kStoreAllPerMb = 12;    ///< For one block, while all the others store too.
constexpr double kMergeAllPerMb = 0.22;  ///< Over the whole device.
// A launch.
constexpr double kLaunch = 1.64;
constexpr double kClusterLaunchPerBlock = 0.00903;
constexpr double kLate = 0.139;      ///< More, if it does not overlap with the next.
constexpr double kLateMerge = 1.02;  ///< Or if its merge does not.
constexpr double kCrowded = 0.261;   ///< With over half the units, it cannot start beside its like.
constexpr double kFirstStagePerMb = 0.809;
constexpr double kLastBoxesPerMb = 2.87;  ///< Of the last warpgroup, which no later work hides.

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
double misalignment(const portable::Array& array, const TileShape& shape) {
  constexpr portable::i64 kLine = TileShape::kRowBytes;
  const portable::i64 elements = shape.transposed ? std::gcd(array.dim, shape.extent) : array.seq;
  const portable::i64 alignment = std::gcd(elements * portable::bytes_of(shape.dtype), kLine);
  return kStraddle * (1 - static_cast<double>(alignment) / kLine) + (alignment <= 16 ? kSector : 0);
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
  const bool consecutive = c.admits_late != 0
                               ? c.cluster_depth == 1
                               : c.cluster() == 1 && c.merge != MatmulMerge::second_launch;
  if (consecutive) {
    return distinct_boxes(down, across, run.tiling.band.value, std::min(group, run.workers));
  }
  const double chance_to_meet = (group - 1.0) / std::max({run.workers - 1, down * across - 1, 1});
  return {1 / (1 + chance_to_meet * (across - 1)), 1 / (1 + chance_to_meet * (down - 1))};
}

/// The share of an operand's loads that L2 serves. What is multicast is merged no further.
double served_by_l2(double distinct, int multicast_to) {
  return multicast_to > 1 ? 1.0 / multicast_to : 1 - kMerged * (1 - distinct);
}

/// Each resource alone would allow some time. The loads' delays compound, as a 3-norm, and hide
/// behind the tensor cores better than behind each other, as a 6-norm.
double step_us(const MatmulProblem& p, const HopperMatmulRun& run, const DeviceModel& device) {
  const Config& c = run.config;
  const portable::MatmulTiling& t = run.tiling;
  const bool multicasts = c.cluster_tiles() > 1;
  const double blocks = run.workers * c.cluster();
  const double rows = 1.0 * p.m / (t.row_blocks * c.cluster_rows);
  const double columns = 1.0 * p.n / (column_blocks(t) * c.cluster_columns);

  // Under 64 columns, reading a from shared memory takes longer than multiplying it.
  const double flops = 2.0 * c.rows * std::max(c.columns, 32 + c.columns / 2) * c.depth;
  const double busy = blocks / device.compute_units * rows * columns / (c.rows * c.columns);
  const double throttling = kThrottling +
                            kLoadThrottling * std::min(1.0 / c.rows + 1.0 / c.columns, 0.02) +
                            kRereadThrottling / std::max(c.columns, 64);
  const double tensor = flops * device.compute_units / (device.matrix_tflops * kMb) *
                        (kTensorShare + throttling * busy + (multicasts ? kMulticastStalls : 0));
  const double issue = kLoop + kWgmmaLatency * c.row_blocks() * c.depth / 16;
  const double a_extra = misalignment(p.a, c.a_shape());
  const double b_extra = misalignment(portable::transposed(p).a, c.b_shape());
  const double fill = kFillPerMb * (step_mb(c.a_shape(), std::min(p.m, c.rows)) *
                                        (1 + kMisalignedFill * a_extra / c.cluster_columns) +
                                    step_mb(c.b_shape(), std::min(p.n, c.columns)) *
                                        (1 + kMisalignedFill * b_extra / c.cluster_rows));
  const double latency = kRefill / (c.stages - 2);
  const Distinct group = distinct_in_group(run);
  const int in_busiest_group =
      std::min(static_cast<int>(std::ceil(run.workers / kGroups)), kGroupUnits / c.cluster());
  const double l2 =
      kL2PerMb * in_busiest_group * c.cluster() *
      ((1 + a_extra) * step_mb(c.a_shape(), rows) * served_by_l2(group.a, c.cluster_columns) +
       (1 + b_extra) * step_mb(c.b_shape(), columns) * served_by_l2(group.b, c.cluster_rows));
  const double memory = (kMemoryShare + kFewBlocks * (1 - blocks / device.compute_units)) *
                        run.floor_us * run.workers / t.count / std::max(t.steps, 1);

  const auto cubed = [](double x) { return x * x * x; };
  const double loads = cubed(issue) + cubed(fill) + cubed(latency) + cubed(l2) + cubed(memory);
  return std::cbrt(std::sqrt(loads * loads + cubed(tensor * tensor)));
}

double access_us_per_mb(MatmulAccess access) {
  if (is_boxes(access)) return kBoxesPerMb;
  return access == MatmulAccess::pairs ? kPairsPerMb : kElementsPerMb;
}

/// Loads of c are taken to cost what stores of the same shape do.
double finish_us_per_mb(const HopperMatmulRun& run) {
  const Config& c = run.config;
  double store = access_us_per_mb(c.store);
  if (c.stores_boxes()) {
    const double waiting = 1 - 1.0 * (c.box_buffers + c.held_boxes()) / c.boxes(c.out);
    const double before_last = 1 - 1.0 / portable::ceil_div(run.tiling.count, run.workers);
    store = (store + kWaitingBoxesPerMb * waiting * before_last) * portable::bytes_of(c.out) / 2;
  }
  return store + (c.c != Scalar::none ? access_us_per_mb(c.c_access) : 0);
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
  const Config& c = run.config;
  const double sums_mb = 4.0 * c.rows * c.columns / kMb;
  const double warpgroup_mb = sums_mb / c.warpgroups();

  ItemCosts costs{.step_us = step_us(problem, run, device),
                  .item_us = kItem,
                  .launch_us = kLaunch + kFirstStagePerMb * full_step_mb(problem, c) +
                               kClusterLaunchPerBlock * c.cluster(),
                  .floor_us = run.floor_us};
  if (2 * run.workers > resident_clusters(c.cluster(), device)) costs.launch_us += kCrowded;
  if (c.stores_boxes()) costs.launch_us += kLastBoxesPerMb * warpgroup_mb;
  if (c.cluster_depth > 1) {
    costs.item_us += kLayerMerge + kLayerMergePerMb * warpgroup_mb * c.inboxes();
  }
  if (c.admits_late != 0) {
    costs.launch_us += c.merge == MatmulMerge::second_launch ? kLateMerge : kLate;
  }
  if (c.merge == MatmulMerge::second_launch) {
    costs.launch_us += kSecondLaunch;
    costs.store_part_us = kStoreAllPerMb * sums_mb;
    costs.merge_part_us = kMergeAllPerMb * sums_mb * c.cluster_tiles() * run.tiling.count;
  } else {
    costs.item_us += finish_us_per_mb(run) * sums_mb;
    costs.store_part_us = kCountIn + kStorePartPerMb * sums_mb;
    costs.merge_part_us = kLoadPartPerMb * sums_mb;
  }
  return costs;
}

}  // namespace foveal::planner
