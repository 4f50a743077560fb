// The constants are a least-squares fit to the logarithms of times measured on an H100 SXM, over
// the candidates of random shapes; docs/kernels/matmul.md has the method. Times are in
// microseconds and sizes in megabytes.
#include "plan/families/hopper_matmul_costs.h"

#include <algorithm>
#include <cmath>

namespace foveal::planner {
namespace {

using portable::MatmulMerge;
using portable::MatmulProblem;
using portable::Scalar;
using portable::TileShape;
using Config = portable::HopperMatmulConfig;

// A step.
constexpr double kTensorShare =
    0.883;  ///< Of the data sheet's time, on a device that is nearly idle.
constexpr double kThrottling = 0.0657;    ///< More, as the clock drops with every unit busy.
constexpr double kWgmmaLatency = 0.0121;  ///< Of each instruction on one accumulator.
constexpr double kLoop = 0.0295;
constexpr double kFillPerMb = 3;    ///< Into one block's shared memory.
constexpr double kRefill = 0.0422;  ///< The latency of a stage, which the spare stages share.
constexpr double kMulticastRefill = 0.483;  ///< More, if the stage must be empty in several blocks.
constexpr double kL2PerMb = 0.104;          ///< Out of L2, over the whole device.
constexpr double kSharersToHalve =
    17.3;                               ///< Fetches of one box that come close in time are merged.
constexpr double kMemoryShare = 0.916;  ///< Of the data sheet's time.
constexpr double kShortRuns = 0.0229;   ///< More, if a step reads only 128 bytes of each row.
// An item.
constexpr double kItem = 0.113;
constexpr double kBoxesPerMb = 4.33;  ///< Of sums, as are the other rates from here on.
constexpr double kPairsPerMb = 21.8;
constexpr double kElementsPerMb = 25.8;
constexpr double kPairMerge = 0.47;
constexpr double kPairMergePerMb = 23.2;
// Parts.
constexpr double kCountIn = 1.38;
constexpr double kStorePartPerMb = 23.5;
constexpr double kLoadPartPerMb = 11;
constexpr double kSecondLaunch = 0.554;
constexpr double kStoreAllPerMb = 53.9;   ///< For one block, while all the others store too.
constexpr double kMergeAllPerMb = 0.165;  ///< Over the whole device.
// A launch.
constexpr double kLaunch = 1.37;
constexpr double kClusterLaunch = 0.497;
constexpr double kFirstStagePerMb = 1.81;
constexpr double kLastWavePerMb = 0.269;  ///< Of results, which no later work hides.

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

/// Each resource alone would allow some time. The loads' delays compound, as a 2-norm, and hide
/// behind the tensor cores better than behind each other, as a 4-norm.
double step_us(const MatmulProblem& p, const HopperMatmulRun& run, const DeviceModel& device) {
  const Config& c = run.config;
  const portable::MatmulTiling& t = run.tiling;
  const double blocks = run.workers * c.cluster();
  const double rows = 1.0 * p.m / (t.row_blocks * c.cluster_rows);
  const double columns = 1.0 * p.n / (column_blocks(t) * c.cluster_columns);

  // Under 64 columns, reading a from shared memory takes longer than multiplying it.
  const double flops = 2.0 * c.rows * std::max(c.columns, 32 + c.columns / 2) * c.depth;
  const double busy = blocks / device.compute_units * rows * columns / (c.rows * c.columns);
  const double tensor = flops * device.compute_units / (device.matrix_tflops * kMb) *
                        (kTensorShare + kThrottling * busy);
  const double issue = kLoop + kWgmmaLatency * c.row_blocks() * c.depth / 16;
  const double fill = kFillPerMb * full_step_mb(p, c);
  const double latency =
      (kRefill + (c.cluster_tiles() > 1 ? kMulticastRefill : 0)) / (c.stages - 2);

  const portable::Patch wave = run.in_step ? first_wave(t, run.workers) : portable::Patch{1, 1};
  const auto merged = [](int sharers) { return 1 + (sharers - 1) / kSharersToHalve; };
  // A box that starts in the middle of a 128-byte line touches two lines for each of its rows.
  const double straddling = c.b_by_rows && c.columns % 64 != 0 ? 1.5 : 1;
  const double l2 =
      kL2PerMb * blocks *
      (step_mb(c.a_shape(), rows) / c.cluster_columns / merged(wave.across) +
       straddling * step_mb(c.b_shape(), columns) / c.cluster_rows / merged(wave.down));
  const double memory = (kMemoryShare + kShortRuns * 64 / c.depth) * run.floor_us * run.workers /
                        t.count / std::max(t.steps, 1);

  const double load_squared =
      issue * issue + fill * fill + latency * latency + l2 * l2 + memory * memory;
  const double tensor_squared = tensor * tensor;
  return std::sqrt(std::sqrt(load_squared * load_squared + tensor_squared * tensor_squared));
}

double direct_us_per_mb(bool in_pairs) { return in_pairs ? kPairsPerMb : kElementsPerMb; }

/// Loads of c are taken to cost what stores of the same shape do.
double finish_us_per_mb(const Config& c) {
  const double store =
      c.stores_boxes() ? kBoxesPerMb : direct_us_per_mb(c.store == portable::MatmulStore::pairs);
  return store + (c.c != Scalar::none ? direct_us_per_mb(c.c_in_pairs) : 0);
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
  if (c.cluster() > 1) costs.launch_us += kClusterLaunch;
  if (c.cluster_depth > 1) costs.item_us += kPairMerge + kPairMergePerMb * sums_mb;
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
