// The Hopper matmul's builds, with no GPU: which are offered, and that they compile cleanly.
#include "kernels/matmul/hopper/plan.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "schedule/clusters.h"
#include "support/choices.h"
#include "support/cuda_compile.h"

namespace foveal {
namespace {

using planner::MatmulChoice;
using portable::Array;
using portable::MatmulMerge;
using portable::MatmulProblem;
using portable::Scalar;
using Config = portable::HopperMatmulConfig;
using Params = portable::HopperMatmulParams;
using Names = std::vector<std::string>;

Array by_rows(int columns, Scalar dtype = Scalar::bf16) {
  return {.seq = columns, .dim = 1, .dtype = dtype, .alignment = 16};
}

Array by_columns(int rows, Scalar dtype = Scalar::bf16) {
  return {.seq = 1, .dim = rows, .dtype = dtype, .alignment = 16};
}

/// x @ w.T
MatmulProblem linear(int m, int n, int k) {
  return {.a = by_rows(k), .b = by_columns(k), .out = by_rows(n), .m = m, .n = n, .k = k};
}

/// Its result has n columns.
MatmulProblem gated(int m, int n, int k) {
  MatmulProblem problem = linear(m, 2 * n, k);
  problem.out = by_rows(n);
  problem.activation = portable::Activation::swiglu;
  return problem;
}

MatmulChoice planned(const MatmulProblem& problem, const PlanOptions& options = {}) {
  return planner::select(problem, device_model("h100"), options);
}

Config config_of(const MatmulChoice& choice) { return testing::config_of<Config>(choice); }

std::vector<MatmulChoice> offered(const MatmulProblem& problem, const PlanOptions& options = {}) {
  const DeviceModel device = device_model("h100");
  planner::MatmulSearch search{problem, device, options};
  planner::kHopperMatmul.offer(search);
  return search.choices;
}

void expect_runnable(const MatmulChoice& choice) {
  const Config config = config_of(choice);
  const DeviceModel device = device_model("h100");
  SCOPED_TRACE(choice.summary.variant);
  EXPECT_LE(config.shared_bytes(), device.shared_memory_bytes);
  EXPECT_LE(choice.partition.workers * config.cluster(), device.compute_units);
  EXPECT_EQ(choice.tiling.rows, config.result_rows() * config.cluster_rows);
  EXPECT_EQ(choice.tiling.columns, config.result_columns() * config.cluster_columns);
  if (choice.partition.slots(choice.tiling.count) > 0) {
    EXPECT_NE(config.merge, MatmulMerge::none);
  }
  if (config.merge == MatmulMerge::second_launch) {
    EXPECT_EQ(choice.partition.listed_tiles, choice.tiling.count);
    EXPECT_FALSE(config.stores_boxes());
  }
  if (config.stores_boxes()) {
    EXPECT_LE(config.inboxes_offset(), config.boxes_offset());
  }
}

TEST(HopperMatmul, EveryScheduleHasRunnableBuildsForAnyShape) {
  std::mt19937 random(1);
  const auto size = [&] { return 1 + static_cast<int>(random() % (2U << (random() % 14))); };
  for (int trial = 0; trial < 100; ++trial) {
    const MatmulProblem problem =
        trial % 4 == 0 ? gated(size(), 8 * size(), 8 * size()) : linear(size(), size(), size() - 1);
    for (const Schedule schedule :
         {Schedule::data_parallel, Schedule::split_k, Schedule::stream_k}) {
      const std::vector<MatmulChoice> choices = offered(problem, {.schedule = schedule});
      EXPECT_FALSE(choices.empty());
      std::ranges::for_each(choices, expect_runnable);
    }
  }
}

TEST(HopperMatmul, ARungsBuildRunsTheRowsBelowIt) {
  std::mt19937 random(2);
  const auto size = [&] { return 1 + static_cast<int>(random() % (2U << (random() % 14))); };
  for (int trial = 0; trial < 200; ++trial) {
    const MatmulProblem problem = linear(size(), size(), size());
    const MatmulChoice choice = planned(problem);
    expect_runnable(choice);
    const Config config = config_of(choice);
    EXPECT_TRUE(config.persistent || choice.partition.pieces() <= choice.summary.capacity);
    const PlanReport report = planner::explain(problem, device_model("h100"), {});
    EXPECT_EQ(report.candidates.at(report.chosen).predicted_us, choice.summary.predicted_us);
    EXPECT_EQ(report.candidates.at(report.chosen).variant, choice.summary.variant);
  }
}

TEST(HopperMatmul, NumbersClustersSoThatThoseOfOneGroupAreConsecutive) {
  const std::vector<int> fours = planner::clusters_by_group(4, 30);
  EXPECT_EQ(std::vector(fours.begin(), fours.begin() + 5), (std::vector{0, 8, 16, 23, 1}));
  for (const int size : {2, 3, 4, 5, 8}) {
    for (const int count : {1, 15, Params::kMostClusters}) {
      std::vector<int> all(count);
      std::iota(all.begin(), all.end(), 0);
      EXPECT_TRUE(std::ranges::is_permutation(planner::clusters_by_group(size, count), all));
    }
  }
}

TEST(HopperMatmul, LaunchesNoMoreClustersThanItCanNumber) {
  const PlanOptions options{.tile = Tile{256, 256}, .compute_units = 1000};
  const MatmulChoice choice = planned(linear(8192, 8192, 1024), options);
  EXPECT_GT(config_of(choice).cluster(), 1);
  EXPECT_LE(choice.partition.workers, Params::kMostClusters);
}

TEST(HopperMatmul, OverlapsWithTheLaunchAheadIfShortOrBoundByMemory) {
  EXPECT_EQ(config_of(planned(linear(512, 512, 512))).starts_late, 0);
  EXPECT_EQ(config_of(planned(linear(16, 8192, 8192))).starts_late, 0);
  EXPECT_EQ(config_of(planned(linear(2048, 2048, 2048))).starts_late, 1);
}

TEST(HopperMatmul, ReadsEitherLayoutInPlace) {
  MatmulProblem problem = linear(512, 256, 128);
  for (const Array& a : {by_rows(128), by_columns(512)}) {
    for (const Array& b : {by_rows(256), by_columns(128)}) {
      problem.a = a;
      problem.b = b;
      EXPECT_EQ(planned(problem).copies, Names{});
    }
  }
}

TEST(HopperMatmul, CopiesOnlyTheOperandsThatTmaCannotLoad) {
  EXPECT_EQ(planned(linear(64, 64, 100)).copies, (Names{"a", "b"}));
  EXPECT_EQ(planned(linear(1, 64, 100)).copies, Names{"b"});
  EXPECT_EQ(planned(linear(64, 63, 128)).copies, Names{});

  MatmulProblem misaligned = linear(64, 64, 128);
  misaligned.a.alignment = 2;
  EXPECT_EQ(planned(misaligned).copies, Names{"a"});
  MatmulProblem reversed = linear(64, 64, 128);
  reversed.b.dim = -128;
  EXPECT_EQ(planned(reversed).copies, Names{"b"});
}

TEST(HopperMatmul, FitsTheTileSoThatOneWaveFillsTheDevice) {
  const MatmulChoice choice = planned(linear(1152, 4096, 8192));
  EXPECT_EQ(choice.summary.schedule, Schedule::data_parallel);
  EXPECT_EQ(choice.tiling.count, choice.partition.workers);
  EXPECT_GE(choice.partition.workers * config_of(choice).cluster(), 124);
}

TEST(HopperMatmul, PutsTheWeightsOfASkinnyProductOnTheWideSide) {
  const Config config = config_of(planned(linear(8, 16384, 4096)));
  EXPECT_TRUE(config.transposed);
  EXPECT_EQ(config.columns, 8);
}

TEST(HopperMatmul, MergesDozensOfPartsInASecondLaunch) {
  EXPECT_EQ(config_of(planned(linear(128, 128, 65536))).merge, MatmulMerge::second_launch);
}

TEST(HopperMatmul, MergesInAnyOrderOnlyIfAllowed) {
  MatmulProblem problem = linear(384, 384, 16384);
  const PlanOptions options{.schedule = Schedule::stream_k};
  EXPECT_EQ(config_of(planned(problem, options)).merge, MatmulMerge::in_order);
  problem.deterministic = 0;
  EXPECT_EQ(config_of(planned(problem, options)).merge, MatmulMerge::in_any_order);
}

TEST(HopperMatmul, ObeysAForcedTile) {
  for (const Tile tile : {Tile{64, 8}, Tile{24, 128}, Tile{128, 128}, Tile{256, 256}}) {
    EXPECT_EQ(planned(linear(100, 100, 128), {.tile = tile}).summary.tile, tile);
  }
  EXPECT_THROW(planned(linear(100, 100, 128), {.tile = Tile{24, 24}}), InvalidArgument);
}

TEST(HopperMatmul, RefusesFloat32Operands) {
  MatmulProblem problem = linear(64, 64, 64);
  problem.a.dtype = problem.b.dtype = problem.out.dtype = Scalar::f32;
  EXPECT_TRUE(offered(problem).empty());
}

TEST(HopperMatmul, CompilesCleanly) {
  FOVEAL_SKIP_WITHOUT_NVRTC();
  const DeviceModel device = device_model("h100");
  for (const MatmulProblem& problem :
       {linear(8192, 8192, 8192), linear(1152, 4096, 8192), linear(16, 4096, 4096),
        linear(256, 256, 32768), linear(8, 1280, 8192), gated(8192, 14336, 4096),
        gated(8, 14336, 4096)}) {
    testing::compile_planned(problem, device);
  }

  MatmulProblem residual = linear(4096, 4096, 4096);
  residual.c = residual.out;
  residual.bias = {.dim = 1, .dtype = Scalar::bf16, .alignment = 16};
  testing::compile_planned(residual, device);

  MatmulProblem wide = linear(4096, 4096, 4096);
  wide.out.dtype = Scalar::f32;
  testing::compile_planned(wide, device);

  MatmulProblem everything = linear(4096, 4096, 4096);
  everything.a = by_columns(4096, Scalar::f16);
  everything.b = by_rows(4096, Scalar::f16);
  everything.out = by_rows(4097, Scalar::f32);
  everything.c = by_columns(4096, Scalar::f16);
  everything.bias = {.dim = 1, .dtype = Scalar::f32, .alignment = 4};
  testing::compile_planned(everything, device, {.schedule = Schedule::stream_k});
}

}  // namespace
}  // namespace foveal
