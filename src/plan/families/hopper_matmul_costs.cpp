// The constants come from least-squares fits to the logarithms of times measured on an H100 SXM,
// over the candidates of random shapes; docs/kernels/matmul.md has the method. Times are in
// microseconds and sizes in megabytes.
#include "plan/families/hopper_matmul_costs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace foveal::planner {
namespace {

using portable::MatmulAccess;
using portable::MatmulMerge;
using portable::MatmulProblem;
using portable::Scalar;
using portable::TileShape;
using Config = portable::HopperMatmulConfig;

// A step on the tensor cores, as a share of the data sheet's time.
constexpr double kTensorShare = 0.927;
constexpr double kThrottling = 0.051;       ///< More, as the clock drops with every unit busy.
constexpr double kLoadThrottling = 10;      ///< Likewise, times the loads for each product.
constexpr double kMulticastStalls = 0.015;  ///< More, if blocks wait for each other's stages.
// A step's loop and loads.
constexpr double kLoop = 0.0228;
constexpr double kWgmmaLatency = 0.0083;    ///< Of each instruction on one accumulator.
constexpr double kFillPerMb = 2.3;          ///< Into one block's shared memory.
constexpr double kMulticastRefill = 0.343;  ///< A shared stage's latency, over the spare stages.
constexpr double kL2PerMb = 0.142;          ///< Out of L2, over the whole device.
constexpr double kSharersToHalve = 2.5;     ///< Neighbours' fetches of one box are partly merged.
constexpr double kClusterL2Share = 0.45;    ///< So are clusters' fetches, by chance.
constexpr double kMemoryShare = 0.905;      ///< Of the data sheet's time.
constexpr double kMulticastMemory = 0.05;   ///< More, as blocks wait for each other's loads.
constexpr double kFewBlocks = 0.051;        ///< More, as the share of idle units goes to 1.
// More out of L2 for a box's row that straddles two lines, and for one that also splits a sector.
constexpr double kStraddle = 0.566;
constexpr double kSector = 0.566;
constexpr double kMisalignedFill = 3.36;  ///< Their weight in the block's own fill.
// An item.
constexpr double kItem = 0.0282;
constexpr double kBoxesPerMb = 6.77;  ///< Of sums, as are the other rates from here on.
constexpr double kPairsPerMb = 16.5;
constexpr double kElementsPerMb = 31.5;
constexpr double kPairMerge = 0.2;
constexpr double kPairMergePerMb = 22;
// Parts.
constexpr double kCountIn = 1.09;
constexpr double kStorePartPerMb = 12.2;
constexpr double kLoadPartPerMb = 13.9;
constexpr double kSecondLaunch = 0.836;
constexpr double kStoreAllPerMb = 12.4;   ///< For one block, while all the others store too.
constexpr double kMergeAllPerMb = 0.307;  ///< Over the whole device.
// A launch.
constexpr double kLaunch = 1.37;
constexpr double kClusterLaunch = 0.15;
constexpr double kLargeClusterLaunch = 0.29;  ///< More, for one of eight.
constexpr double kCrowded = 0.181;  ///< With over half the units, it cannot start beside its like.
constexpr double kFirstStagePerMb = 5.83;
constexpr double kLastWavePerMb = 0.0345;  ///< Of results, which no later work hides.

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

/// Each resource alone would allow some time. The loads' delays compound, as a 2-norm, and hide
/// behind the tensor cores better than behind each other, as a 4-norm.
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
  const double latency = multicasts ? kMulticastRefill / (c.stages - 2) : 0;

  const portable::Patch group =
      run.in_step ? first_wave(t, std::min(run.workers, kNeighbouringBlocks)) : portable::Patch{};
  const auto unmerged = [&](int sharers) {
    return c.cluster() > 1 && run.in_step ? kClusterL2Share
                                          : 1 / (1 + (sharers - 1) / kSharersToHalve);
  };
  const double l2 =
      kL2PerMb * blocks *
      ((1 + a_extra) * step_mb(c.a_shape(), rows) / c.cluster_columns * unmerged(group.across) +
       (1 + b_extra) * step_mb(c.b_shape(), columns) / c.cluster_rows * unmerged(group.down));
  const double memory = (kMemoryShare + (multicasts ? kMulticastMemory : 0) +
                         kFewBlocks * (1 - blocks / device.compute_units)) *
                        run.floor_us * run.workers / t.count / std::max(t.steps, 1);

  const double load_squared =
      issue * issue + fill * fill + latency * latency + l2 * l2 + memory * memory;
  const double tensor_squared = tensor * tensor;
  return std::sqrt(std::sqrt(load_squared * load_squared + tensor_squared * tensor_squared));
}

double access_us_per_mb(MatmulAccess access) {
  if (is_boxes(access)) return kBoxesPerMb;
  return access == MatmulAccess::pairs ? kPairsPerMb : kElementsPerMb;
}

/// Loads of c are taken to cost what stores of the same shape do.
double finish_us_per_mb(const Config& c) {
  return access_us_per_mb(c.store) + (c.c != Scalar::none ? access_us_per_mb(c.c_access) : 0);
}

}  // namespace

ItemCosts hopper_matmul_costs(const MatmulProblem& problem, const HopperMatmulRun& run,
                              const DeviceModel& device) {
  const Config& c = run.config;
  const double sums_mb = 4.0 * c.rows * c.columns / kMb;
  const double last_wave_mb = std::min(run.tiling.count, run.workers) * c.cluster_tiles() *
                              sums_mb * portable::bytes_of(c.out) / 4;

  ItemCosts costs{.step_us = step_us(problem, run, device),
                  .item_us = kItem,
                  .launch_us = kLaunch + kFirstStagePerMb * full_step_mb(problem, c) +
                               kLastWavePerMb * last_wave_mb,
                  .floor_us = run.floor_us};
  if (2 * run.workers * c.cluster() > device.compute_units) costs.launch_us += kCrowded;
  if (c.cluster() > 1) costs.launch_us += kClusterLaunch;
  if (c.cluster() > 4) costs.launch_us += kLargeClusterLaunch;
  if (c.cluster_depth > 1)
    costs.item_us += kPairMerge + kPairMergePerMb * sums_mb * (c.cluster_depth - 1);
  if (c.merge == MatmulMerge::second_launch) {
    costs.launch_us += kSecondLaunch;
    costs.store_part_us = kStoreAllPerMb * sums_mb;
    costs.merge_part_us = kMergeAllPerMb * sums_mb * c.cluster_tiles() * run.tiling.count;
  } else {
    costs.item_us += finish_us_per_mb(c) * sums_mb;
    costs.store_part_us = kCountIn + kStorePartPerMb * sums_mb;
    costs.merge_part_us = kLoadPartPerMb * sums_mb;
  }
  return costs;
}

}  // namespace foveal::planner
