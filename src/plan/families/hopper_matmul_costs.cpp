// The constants come from least-squares fits to the logarithms of times measured on an H100 SXM,
// over the candidates of random shapes; docs/kernels/matmul.md has the method. Times are in
// microseconds and sizes in megabytes.
#include "plan/families/hopper_matmul_costs.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "plan/clusters.h"

namespace foveal::planner {
namespace {

using portable::MatmulAccess;
using portable::MatmulMerge;
using portable::MatmulProblem;
using portable::Scalar;
using portable::TileShape;
using Config = portable::HopperMatmulConfig;

// A step on the tensor cores, as a share of the data sheet's time.
constexpr double kTensorShare = 0.948;
constexpr double kThrottling = 0.185;         ///< More, as the clock drops with every unit busy.
constexpr double kLoadThrottling = 2.7;       ///< Likewise, times the loads for each product.
constexpr double kMulticastStalls = 0.00524;  ///< More, if blocks wait for each other's stages.
// A step's loop and loads.
constexpr double kLoop = 0.0129;
constexpr double kWgmmaLatency = 0.0111;  ///< Of each instruction on one accumulator.
constexpr double kFillPerMb = 3.56;       ///< Into one block's shared memory.
constexpr double kRefill = 0.602;         ///< A stage's latency, over the spare stages.
constexpr double kL2PerMb = 0.118;        ///< Out of L2, over the whole device.
constexpr double kMemoryShare = 1.02;     ///< Of the data sheet's time.
constexpr double kFewBlocks = 0.113;      ///< More, as the share of idle units goes to 1.
constexpr double kSplitLines = 0.127;     ///< More, if distant blocks read alternate lines.
// The share of a group's repeated fetches that are merged on their way to L2.
constexpr int kGroupUnits = 16;
constexpr double kMerged = 0.763;
constexpr double kMergedInClusters = 0.668;
constexpr double kMergedByChance = 0.402;  ///< If overlapping launches scatter the clusters.
// More out of L2 for a box's row that straddles two lines, and for one that also splits a sector.
constexpr double kStraddle = 0.566;
constexpr double kSector = 0.566;
constexpr double kMisalignedFill = 3.36;  ///< Their weight in the block's own fill.
// An item.
constexpr double kItem = 0.0276;
constexpr double kBoxesPerMb = 5.72;         ///< Of sums, as are the other rates from here on.
constexpr double kWaitingBoxesPerMb = 8.36;  ///< More, for those that must wait for a buffer.
constexpr double kPairsPerMb = 22;
constexpr double kElementsPerMb = 32.9;
constexpr double kLayerMerge = 0.141;
constexpr double kLayerMergePerMb = 16.2;  ///< Into one block.
// Parts.
constexpr double kCountIn = 1.1;
constexpr double kStorePartPerMb = 12;
constexpr double kLoadPartPerMb = 14;
constexpr double kSecondLaunch = 0.821;
constexpr double kStoreAllPerMb = 13.6;   ///< For one block, while all the others store too.
constexpr double kMergeAllPerMb = 0.353;  ///< Over the whole device.
// A launch.
constexpr double kLaunch = 1.54;
constexpr double kClusterLaunchPerBlock = 0.011;
constexpr double kLate = 0.156;       ///< More, if it does not overlap with the next.
constexpr double kLateMerge = 0.813;  ///< Or if its merge does not.
constexpr double kCrowded = 0.392;  ///< With over half the units, it cannot start beside its like.
constexpr double kFirstStagePerMb = 1.78;
constexpr double kLastBoxesPerMb = 8.22;  ///< Of the last warpgroup, which no later work hides.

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

/// The share of each operand's loads that L2 serves. What is multicast is merged no further.
Distinct served_by_l2(const HopperMatmulRun& run) {
  const Config& c = run.config;
  const portable::MatmulTiling& t = run.tiling;
  const int neighbours = run.in_step ? std::min(run.workers, kGroupUnits / c.cluster()) : 1;
  const Distinct group = distinct_boxes(t.row_blocks, column_blocks(t), t.band.value, neighbours);
  const bool in_order = c.admits_late != 0 && c.cluster_depth == 1;
  const double in_clusters = in_order ? kMergedInClusters : kMergedByChance;
  const double merged = c.cluster() > 1 ? in_clusters : kMerged;
  const auto served = [&](double distinct, int sharers) {
    return sharers > 1 ? 1.0 / sharers : 1 - merged * (1 - distinct);
  };
  return {served(group.a, c.cluster_columns), served(group.b, c.cluster_rows)};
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
  const double throttling =
      kThrottling + kLoadThrottling * std::min(1.0 / c.rows + 1.0 / c.columns, 0.02);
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
  const Distinct served = served_by_l2(run);
  const double l2 = kL2PerMb * blocks *
                    ((1 + a_extra) * step_mb(c.a_shape(), rows) * served.a +
                     (1 + b_extra) * step_mb(c.b_shape(), columns) * served.b);
  const bool splits_lines =
      c.depth == 64 && c.cluster() == 1 && c.merge != MatmulMerge::none && run.in_step;
  const double memory = (kMemoryShare + (splits_lines ? kSplitLines : 0) +
                         kFewBlocks * (1 - blocks / device.compute_units)) *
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
  if (c.cluster_depth > 1)
    costs.item_us += kLayerMerge + kLayerMergePerMb * warpgroup_mb * c.inboxes();
  if (c.admits_late != 0)
    costs.launch_us += c.merge == MatmulMerge::second_launch ? kLateMerge : kLate;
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
