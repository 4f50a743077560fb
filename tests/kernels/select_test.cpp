#include "kernels/select.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "schedule/predict.h"
#include "schedule/search.h"
#include "support/partition_check.h"

namespace foveal::planner {
namespace {

using portable::AttentionProblem;
using portable::MatmulProblem;
using portable::Scalar;
using ::testing::HasSubstr;
using testing::pick;
using ::testing::ThrowsMessage;

constexpr portable::Array kBf16{
    .batch = 1 << 24, .head = 128, .seq = 4096, .dim = 1, .dtype = Scalar::bf16, .alignment = 16};
/// Present but unreadable, as an array on a GPU is.
constexpr portable::Indices kOnDevice{.row = 1, .dtype = Scalar::i32};

AttentionProblem attention(int batch, int heads, int kv_heads, int q_len, int kv_len) {
  return {.q = kBf16,
          .k = kBf16,
          .v = kBf16,
          .out = kBf16,
          .batch = batch,
          .heads = heads,
          .kv_heads = kv_heads,
          .head_dim = 128,
          .v_dim = 128,
          .q_len = q_len,
          .kv_len = kv_len,
          .q_extent = q_len,
          .kv_extent = kv_len,
          .kv_rows = batch};
}

MatmulProblem matmul(int m, int n, int k) {
  return {.a = kBf16, .b = kBf16, .out = kBf16, .m = m, .n = n, .k = k};
}

/// Its costs are not fitted to measurements, so these tests do not follow any kernel's tuning.
DeviceModel plain_device() { return device_model("gfx950"); }

int any_size(std::mt19937& random, int most_bits) {
  return pick(random, 1, 1 << pick(random, 0, most_bits));
}

AttentionProblem random_attention(std::mt19937& random) {
  const int kv_heads = any_size(random, 3);
  AttentionProblem p = attention(any_size(random, 3), kv_heads * any_size(random, 2), kv_heads,
                                 any_size(random, 13), any_size(random, 15) - 1);
  if (pick(random, 0, 1) == 1) p.right = 0;
  if (pick(random, 0, 3) == 0) p.left = any_size(random, 11);
  return p;
}

std::vector<PlanOptions> forced_options() {
  return {{Schedule::data_parallel}, {Schedule::split_k},       {Schedule::split_k, 1},
          {Schedule::split_k, 8},    {Schedule::split_k, 1000}, {Schedule::stream_k}};
}

template <class Choice, class Tiles>
void check_forced(const Choice& choice, const Tiles& tiles, const PlanOptions& options) {
  ASSERT_EQ(choice.summary.schedule, options.schedule);
  ASSERT_EQ(choice.summary.splits, options.splits.value_or(choice.summary.splits));
  ASSERT_EQ(choice.summary.shared_tiles > 0, options.schedule == Schedule::stream_k);
  ASSERT_TRUE(std::isfinite(choice.summary.predicted_us));
  if (choice.partition.pieces() < 5000 && tiles.count() < 5000) {
    ASSERT_TRUE(testing::is_sound(choice.partition, tiles));
  }
}

TEST(Select, HonoursEveryForcedSchedule) {
  std::mt19937 random(8);
  for (int trial = 0; trial < 120; ++trial) {
    SCOPED_TRACE(trial);
    const AttentionProblem a = trial == 0 ? attention(1, 1, 1, 1, 1) : random_attention(random);
    const MatmulProblem m =
        matmul(any_size(random, 13), any_size(random, 13), any_size(random, 16) - 1);
    for (PlanOptions options : forced_options()) {
      options.compute_units = any_size(random, 8);
      const AttentionChoice for_a = select(a, plain_device(), options);
      ASSERT_NO_FATAL_FAILURE(
          check_forced(for_a, portable::AttentionTiles(a, for_a.tiling), options));
      const MatmulChoice for_m = select(m, plain_device(), options);
      ASSERT_NO_FATAL_FAILURE(check_forced(for_m, portable::MatmulTiles(for_m.tiling), options));
    }
  }
}

TEST(Select, LeavesLargeTilesThatWouldIdleTheDevice) {
  const PlanReport report = explain(attention(2, 8, 8, 512, 512), plain_device(), {});
  const Candidate& best = report.candidates[report.chosen];
  EXPECT_TRUE(best.tile.rows < 128 || best.schedule != Schedule::data_parallel);
  EXPECT_GE(best.workers, 128);
  EXPECT_THAT(report.reason, HasSubstr("Whole tiles of 256x64 would be 32 for 256 compute units"));
}

TEST(Select, TakesTheLargeTileOnAFullGrid) {
  for (const char* device : {"gfx942", "gfx950"}) {
    const auto rows = [&](const auto& p) {
      return select(p, device_model(device), {}).summary.tile.rows;
    };
    AttentionProblem p = attention(16, 32, 8, 8192, 8192);
    EXPECT_EQ(rows(p), 256) << device;
    p.right = 0;
    EXPECT_EQ(rows(p), 256) << device;
    EXPECT_EQ(rows(matmul(16384, 16384, 8192)), 256) << device;
  }
}

TEST(Select, SharesOutAWaveTailButNotExactWaves) {
  const auto schedule = [&](const auto& p, int columns) {
    return select(p, plain_device(), {.tile = Tile{256, columns}}).summary.schedule;
  };
  EXPECT_EQ(schedule(attention(1, 17, 17, 4096, 4096), 64), Schedule::stream_k);
  EXPECT_EQ(schedule(attention(1, 32, 32, 4096, 4096), 64), Schedule::data_parallel);
  EXPECT_NE(schedule(matmul(256, 256, 65536), 256), Schedule::data_parallel);
  EXPECT_EQ(schedule(matmul(256 * 32, 256 * 32, 4096), 256), Schedule::data_parallel);
}

TEST(Select, BalancesOnTheDeviceWhenLengthsMayBeRagged) {
  AttentionProblem p = attention(64, 32, 8, 1, 8192);
  EXPECT_EQ(select(p, plain_device(), {}).summary.schedule, Schedule::data_parallel);
  p.kv_lens = kOnDevice;
  EXPECT_EQ(select(p, plain_device(), {}).partition.listed_tiles, 0);
  p.q_len = 512;
  EXPECT_TRUE(select(p, device_model("a100"), {Schedule::data_parallel}).dealt_on_demand);
}

TEST(Select, GivesEveryLengthAndBatchOneStepAndNoPartsWhenInvariant) {
  for (const char* device : {"h100", "a100", "gfx942", "gfx950"}) {
    std::set<std::pair<std::string, int>> builds;
    for (const int q_len : {1, 700}) {
      for (const int batch : {1, 7, 640}) {
        for (const int capacity : {100, 8192, 100000}) {
          AttentionProblem p = attention(batch, 32, 8, q_len, capacity);
          p.kv_lens = kOnDevice;
          p.batch_invariant = 1;
          const AttentionChoice c = select(p, device_model(device), {});
          EXPECT_EQ(c.partition.slots(c.tiling.count), 0);
          builds.emplace(c.summary.kernel, c.summary.tile.columns);
        }
      }
    }
    EXPECT_EQ(builds.size(), 1) << device;
  }
}

TEST(Select, KeepsWithinThePartitionersIntegersAndABoundedWorkspace) {
  for (const int length : {1 << 16, 1 << 22, portable::kMaxLength}) {
    for (const Schedule schedule : {Schedule::automatic, Schedule::stream_k}) {
      const AttentionProblem p = attention(1, 4, 4, length, length);
      const AttentionChoice c = select(p, plain_device(), {schedule});
      const double places = portable::ceil_div(length, c.tiling.step_keys.value);
      EXPECT_LT(static_cast<double>(c.summary.shared_tiles) * (places + c.partition.tile_cost),
                1 << 30);
      EXPECT_LE(c.partition.slots(c.tiling.count), 4 * 256);
      EXPECT_LE(explain(p, plain_device(), {schedule}).timeline.size(), 1 << 17);
    }
  }
}

TEST(Select, NamesTheOptionThatIsWrong) {
  const auto refused = [](const auto& problem, const PlanOptions& options, const char* words) {
    EXPECT_THAT([&] { select(problem, plain_device(), options); },
                ThrowsMessage<InvalidArgument>(HasSubstr(words)));
  };
  AttentionProblem p = attention(1, 2, 2, 300, 300);
  refused(p, {.splits = 2}, "attention: splits needs schedule 'split_k'");
  refused(p, {Schedule::split_k, 0}, "splits is 0; expected 1 or more");
  refused(p, {.tile = Tile{100, 7}}, "tile is 100x7; expected one of 64x64, 128x64, 256x64");
  refused(p, {.tile = Tile{0, 64}}, "tile is 0x64; expected positive");
  refused(p, {.backend = BackendKind::cpu}, "backend is 'cpu'");
  refused(p, {.candidate = 100000}, "candidate is 100000; expected 0 to");
  refused(p, {.candidate = -1}, "candidate is -1");
  refused(p, {.compute_units = 0}, "compute_units is 0");
  refused(p, {static_cast<Schedule>(9)}, "schedule must be");
  DeviceModel unnamed = plain_device();
  unnamed.backend = BackendKind::automatic;
  EXPECT_THAT([&] { select(p, unnamed, {}); },
              ThrowsMessage<InvalidArgument>(HasSubstr("its backend is 'auto'")));
  EXPECT_THAT([] { device_model("h1000"); },
              ThrowsMessage<InvalidArgument>(HasSubstr("mi355x (gfx950)")));
}

TEST(Explain, ListsWhatSelectWeighs) {
  const AttentionProblem p = attention(1, 8, 8, 2304, 2304);
  const PlanReport report = explain(p, plain_device(), {});
  EXPECT_TRUE(std::ranges::is_sorted(report.candidates, {}, &Candidate::predicted_us));
  int index = 0;
  for (const Candidate& listed : report.candidates) {
    const Candidate chosen = select(p, plain_device(), {.candidate = index++}).summary;
    EXPECT_EQ(chosen.tile, listed.tile);
    EXPECT_EQ(chosen.predicted_us, listed.predicted_us);
  }
  EXPECT_NEAR(std::ranges::max(report.timeline, {}, &WorkSpan::end_us).end_us,
              report.candidates[0].predicted_us, 1e-6);
  EXPECT_THAT(to_string(report), HasSubstr(report.reason));
  EXPECT_THAT(report.reason, HasSubstr("The best split_k plan"));
}

TEST(Explain, PlansPackedBatchesWithoutReadingThem) {
  AttentionProblem p = attention(50, 8, 8, 9000, 9000);
  p.cu_seqlens_q = p.cu_seqlens_k = kOnDevice;
  for (const PlanOptions& options : forced_options()) {
    EXPECT_FALSE(explain(p, plain_device(), options).timeline.empty());
  }
}

TEST(Predict, AgreesWithPlayingOutEveryItem) {
  std::mt19937 random(9);
  double total_error = 0;
  int cases = 0;
  for (int trial = 0; trial < 150; ++trial) {
    const AttentionProblem p = random_attention(random);
    for (const Schedule schedule :
         {Schedule::data_parallel, Schedule::split_k, Schedule::stream_k}) {
      const AttentionChoice c = select(p, plain_device(), {schedule});
      const Workload work(p, c.tiling);
      const Cut cut{c.partition, c.dealt_on_demand, c.costs};
      const double played = std::ranges::max(replay(work, cut), {}, &WorkSpan::end_us).end_us;
      const double error = std::abs(makespan_us(work, cut) / played - 1);
      EXPECT_LT(error, 0.15) << "trial " << trial << ", " << to_string(schedule);
      total_error += error;
      ++cases;
    }
  }
  EXPECT_LT(total_error / cases, 0.01);
}

TEST(SectionWidth, KeepsASectionsKeysInL2) {
  AttentionProblem p = attention(3, 32, 8, 8192, 8192);
  p.right = 0;
  // Each KV head holds 4 MiB, so six fit in half of 50 MiB.
  EXPECT_EQ(section_width(p, device_model("h100"), 1), 24);
  EXPECT_EQ(section_width(p, device_model("h100"), 4), 6);
  p.kv_lens = kOnDevice;
  EXPECT_EQ(section_width(p, device_model("h100"), 4), 4);
}

}  // namespace
}  // namespace foveal::planner
