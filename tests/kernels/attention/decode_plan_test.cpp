#include "kernels/attention/decode/plan.h"

#include <gtest/gtest.h>

#include <set>
#include <string>

#include "kernels/select.h"
#include "support/choices.h"
#include "support/decode_problems.h"

namespace foveal::planner {
namespace {

using portable::AttentionProblem;
using portable::DecodeConfig;
using portable::DecodeLayout;
using portable::Scalar;
using testing::decode_problem;

struct Offers {
  std::vector<AttentionChoice> choices;
  std::vector<std::string> refusals;
};

Offers offers_for(const AttentionProblem& problem, const DeviceModel& device) {
  const PlanOptions options;
  AttentionSearch search{problem, device, options};
  kDecode.offer(search);
  return {search.choices, search.refusals};
}

DecodeConfig config_of(const AttentionChoice& choice) {
  return testing::config_of<DecodeConfig>(choice);
}

DeviceModel with_99_kib() {
  DeviceModel device = device_model("a100");
  device.shared_memory_bytes = 99L * 1024;
  return device;
}

void expect_legal(const AttentionProblem& problem, const DeviceModel& device) {
  const Offers offers = offers_for(problem, device);
  ASSERT_FALSE(offers.choices.empty()) << offers.refusals.at(0);
  for (const AttentionChoice& choice : offers.choices) {
    const DecodeConfig config = config_of(choice);
    const DecodeLayout layout(config);
    EXPECT_LE(layout.bytes * config.blocks_per_unit, device.shared_memory_bytes);
    EXPECT_LE(choice.tiling.pack * choice.tiling.queries.value, config.rows);
    EXPECT_GE(config.mask_rows, problem.mask ? choice.tiling.queries.value : 0);
    if (!config.cluster_merge) continue;
    EXPECT_EQ(choice.partition.workers, choice.partition.pieces());
    const int splits = choice.partition.splits.value;
    EXPECT_TRUE(splits <= DecodeConfig::kCluster || splits % DecodeConfig::kCluster == 0);
    EXPECT_LE(4 * config.part_floats(), layout.slots);
  }
}

TEST(DecodePlan, EveryShapeHasABuildThatFits) {
  for (const DeviceModel& device : {device_model("h100"), device_model("a100"), with_99_kib()}) {
    for (const int head_dim : {16, 64, 80, 128, 256, 512, 576}) {
      for (const auto& [heads, q_len] : {std::pair{2, 1}, {14, 3}, {16, 16}, {256, 2}}) {
        for (const Scalar cache : {Scalar::bf16, Scalar::i8}) {
          SCOPED_TRACE(::testing::Message() << device.name << ", " << head_dim << ", " << heads);
          const AttentionProblem problem = decode_problem({.batch = 1,
                                                           .heads = heads,
                                                           .kv_heads = 2,
                                                           .q_len = q_len,
                                                           .head_dim = head_dim,
                                                           .v_dim = std::min(head_dim, 512),
                                                           .cache = cache});
          expect_legal(problem, device);
          expect_legal(testing::with_every_option(testing::with_pages(problem, 16)), device);
        }
      }
    }
  }
}

TEST(DecodePlan, AGroupAndItsDraftTokensReadTheirKeysOnce) {
  for (const int q_len : {1, 4, 16}) {
    const auto choice = select(decode_problem({.q_len = q_len}), device_model("h100"), {});
    EXPECT_EQ(choice.tiling.count, 4 * 8) << q_len;
  }
}

TEST(DecodePlan, RaggedLengthsAreBalancedByStreamK) {
  const auto problem = testing::with_pages(decode_problem({.batch = 32}), 16);
  const auto choice = select(problem, device_model("h100"), {});
  EXPECT_EQ(choice.summary.kernel, "decode");
  EXPECT_EQ(choice.summary.schedule, Schedule::stream_k);
}

TEST(DecodePlan, AShortLaunchDoesWithoutStreamK) {
  const auto problem = testing::with_pages(decode_problem({.batch = 16, .kv_len = 512}), 16);
  EXPECT_EQ(select(problem, device_model("h100"), {}).summary.schedule, Schedule::data_parallel);
}

TEST(DecodePlan, ShortItemsGetTwoWorkersOnEachUnit) {
  const DeviceModel device = device_model("h100");
  const auto capacity = [&](int kv_len) {
    return select(decode_problem({.batch = 512, .kv_len = kv_len}), device, {}).summary.capacity;
  };
  EXPECT_EQ(capacity(40), 2 * device.compute_units);
  EXPECT_EQ(capacity(400), device.compute_units);
}

TEST(DecodePlan, TallTilesTakeWgmmaOnHopperAlone) {
  const auto tall = testing::with_pages(
      decode_problem({.batch = 64, .heads = 128, .kv_heads = 1, .head_dim = 576, .v_dim = 448}),
      64);
  EXPECT_TRUE(config_of(select(tall, device_model("h100"), {})).wgmma());
  EXPECT_FALSE(config_of(select(tall, device_model("a100"), {})).wgmma());

  const auto prime_group = decode_problem({.heads = 71, .kv_heads = 1, .head_dim = 64});
  EXPECT_EQ(select(prime_group, device_model("h100"), {}).tiling.pack, 71);
}

TEST(DecodePlan, RefusesWhatItCannotLoadDirectly) {
  const auto refusal = [](const AttentionProblem& problem) {
    const Offers offers = offers_for(problem, device_model("h100"));
    return offers.choices.empty() ? offers.refusals.at(0) : "";
  };
  AttentionProblem misaligned = decode_problem({});
  misaligned.v.alignment = 8;
  EXPECT_NE(refusal(misaligned).find("aligned to 16 bytes"), std::string::npos);
  EXPECT_NE(refusal(decode_problem({.head_dim = 12})).find("head sizes"), std::string::npos);
  EXPECT_NE(refusal(decode_problem({.q = Scalar::f32})).find("f16 or bf16"), std::string::npos);
  EXPECT_NE(refusal(decode_problem({.q_len = 512})).find("few queries"), std::string::npos);
}

TEST(ChunkedRows, ChunksAreDisjointAndEightRowsCoverAllBanks) {
  for (int chunks = 1; chunks <= 72; ++chunks) {
    const portable::ChunkedRows rows{chunks};
    std::set<int> offsets;
    for (int chunk = 0; chunk < chunks; ++chunk) {
      std::set<int> banks;
      for (int row = 8; row < 16; ++row) {
        offsets.insert(rows.offset(row, chunk));
        banks.insert(rows.offset(row, chunk) % 128);
        EXPECT_EQ(rows.offset(row, chunk) / rows.pitch(), row);
      }
      EXPECT_EQ(banks.size(), 8U) << chunks;
    }
    EXPECT_EQ(offsets.size(), 8U * chunks);
  }
}

}  // namespace
}  // namespace foveal::planner
