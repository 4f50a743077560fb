#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "kernels/attention/mixed/config.h"
#include "support/cuda_compile.h"
#include "support/decode_problems.h"
#include "support/partition_check.h"

namespace foveal::portable {
namespace {

using testing::pick;

struct Lane : OneLane {
  using OneLane::sum;
  static float sum(float value) { return value; }
};

AttentionProblem served(int batch, int tokens, int q_len, int kv_len) {
  AttentionProblem p =
      testing::with_pages(testing::decode_problem({batch, 32, 8, q_len, kv_len}), 16);
  p.cu_seqlens_q = p.kv_lens;
  p.q_extent = tokens;
  p.q.batch = p.out.batch = 0;
  p.right = 0;
  return p;
}

/// A batch with its lengths, divided.
struct Divided {
  static constexpr int kUnits = 132;

  Divided(const std::vector<int>& q_lens, std::vector<int> lengths) : kv_lens(std::move(lengths)) {
    for (const int count : q_lens) starts.push_back(starts.back() + count);
    p = served(static_cast<int>(q_lens.size()), starts.back(), std::ranges::max(q_lens), 1 << 15);
    p.cu_seqlens_q.data = starts.data();
    p.kv_lens.data = kv_lens.data();
    const auto side = [&](int index, int queries, int keys, float step_us) {
      lists[index].resize(p.q_extent / queries + p.batch);
      return MixedSide{{tile_attention(p, 4, queries, keys, 8), {.workers = kUnits}},
                       static_cast<i32>(lists[index].size()),
                       step_us,
                       1,
                       &works[index],
                       lists[index].data()};
    };
    const DivideParams params{
        p, side(0, 4, 64, 0.8F), side(1, 32, 128, 1.3F), kUnits, 1.3e-3F, 6000, 6};
    BatchDivider<Lane>(params).run();
  }

  std::vector<int> starts{0};
  std::vector<int> kv_lens;
  AttentionProblem p;
  AttentionWork works[2];  ///< Decode's, and prefill's.
  std::vector<QueryBlock> lists[2];
};

TEST(MixedBatch, EveryRowIsInOneTileOfOneSoundPartition) {
  std::mt19937 random(0);
  for (int round = 0; round < 60; ++round) {
    std::vector<int> q_lens{pick(random, 1, 1 << pick(random, 1, 12))};
    std::vector<int> kv_lens{pick(random, 0, 9000)};
    for (int more = pick(random, 0, 40); more > 0; --more) {
      q_lens.push_back(pick(random, 0, pick(random, 0, 9) == 0 ? 300 : 5));
      kv_lens.push_back(pick(random, 0, 1 << pick(random, 1, 14)));
    }
    const Divided divided(q_lens, kv_lens);
    std::vector<int> rows(divided.p.q_extent * std::size_t{8});
    for (const auto& [tiling, partition] : divided.works) {
      const AttentionTiles tiles(divided.p, tiling, TileList::listed);
      ASSERT_LE(partition.workers, Divided::kUnits);
      ASSERT_TRUE(partition.listed_tiles == 0 || partition.listed_tiles >= partition.workers);
      ASSERT_TRUE(testing::is_sound(partition, tiles, testing::deal_in_snake(partition, tiles)));
      for (int index = 0; index < tiles.count(); ++index) {
        const AttentionTile tile = tiles.at(index);
        for (int query = tile.queries.begin; query < tile.queries.end; ++query) {
          ++rows[(tile.sequence.q_base + query) * 8 + tile.head / 4];
        }
      }
    }
    ASSERT_EQ(std::ranges::count(rows, 1), std::ssize(rows));
  }
}

TEST(MixedBatch, ALongerPromptGetsMoreUnits) {
  int before = 0;
  for (const int prompt : {40, 300, 1000, 2000}) {
    std::vector<int> q_lens(48, 1);
    q_lens.push_back(prompt);
    const Divided divided(q_lens, std::vector(49, 4000));
    const int units = divided.works[1].partition.workers;
    EXPECT_GT(units, before);
    EXPECT_EQ(units + divided.works[0].partition.workers, Divided::kUnits);
    before = units;
  }
}

TEST(MixedBatch, ItsBuildsAndThoseOfASharedPrefixCompileWithoutSpills) {
  FOVEAL_SKIP_WITHOUT_NVRTC();
  const DeviceModel device = device_model("h100");
  AttentionProblem prefixed = served(64, 64, 1, 9000);
  prefixed.shared_keys = 8192;
  for (const auto& [problem, builds] :
       {std::pair(served(49, 1072, 1024, 8192), 3), {prefixed, 2}}) {
    const auto plan = planner::plan_of(problem, planner::select(problem, device, {}));
    EXPECT_EQ(plan.builds.size(), builds);
    for (const auto& build : plan.builds) testing::compile_cleanly(build, device.architecture);
  }
}

}  // namespace
}  // namespace foveal::portable
