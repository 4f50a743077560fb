// Hopper's prefill builds, with no GPU: which are offered, and that they compile cleanly.
#include "kernels/attention/hopper/plan.h"

#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

#include "support/choices.h"
#include "support/cuda_compile.h"
#include "support/decode_problems.h"

namespace foveal {
namespace {

using planner::AttentionChoice;
using portable::Array;
using portable::AttentionProblem;
using portable::Scalar;
using Config = portable::HopperAttentionConfig;
using Names = std::vector<std::string>;

AttentionProblem prefill(int tokens, int head_dim, Scalar dtype = Scalar::bf16, int batch = 4) {
  return testing::decode_problem({batch, 32, 8, tokens, tokens, head_dim, head_dim, dtype});
}

/// [batch, heads, dim, seq] in memory.
Array transposed(const Array& array, long seq, long heads, long dim) {
  return {nullptr, seq * heads * dim, seq * dim, 1, seq, array.dtype, 16};
}

AttentionProblem with_mask(AttentionProblem p, Scalar dtype) {
  p.mask = {.seq = p.kv_len, .dim = 1, .dtype = dtype, .alignment = 16};
  return p;
}

AttentionChoice planned(const AttentionProblem& problem, const PlanOptions& options = {}) {
  return planner::select(problem, device_model("h100"), options);
}

Config config_of(const AttentionChoice& choice) { return testing::config_of<Config>(choice); }

std::vector<AttentionChoice> offered(const AttentionProblem& problem) {
  const DeviceModel device = device_model("h100");
  const PlanOptions options;
  planner::AttentionSearch search{problem, device, options};
  planner::kHopperAttention.offer(search);
  return search.choices;
}

TEST(HopperAttention, EveryHeadSizeAndMaskHasBuildsThatFit) {
  std::mt19937 random(1);
  const std::vector masks{Scalar::none, Scalar::boolean, Scalar::bf16, Scalar::f32};
  const std::vector dtypes{Scalar::f16, Scalar::bf16, Scalar::e4m3};
  for (int trial = 0; trial < 400; ++trial) {
    const int head_dim = 1 + static_cast<int>(random() % 256);
    const int tokens = (1 + static_cast<int>(random() % 300)) * (trial % 2 == 0 ? 16 : 1);
    AttentionProblem p = prefill(tokens, head_dim, dtypes[random() % dtypes.size()]);
    if (const Scalar mask = masks[random() % masks.size()]; mask != Scalar::none) {
      p = with_mask(p, mask);
    }
    const std::vector<AttentionChoice> choices = offered(p);
    ASSERT_FALSE(choices.empty()) << "head size " << head_dim << ", " << tokens << " tokens";
    for (const AttentionChoice& choice : choices) {
      const Config c = config_of(choice);
      EXPECT_LE(c.shared_bytes(), device_model("h100").shared_memory_bytes);
      EXPECT_EQ(c.own_keys() * bytes_of(c.dtype) % 32, 0);
      EXPECT_EQ(choice.tiling.queries.value, 64 / choice.tiling.pack * c.row_groups);
      // The result waits in one stage of Q while the next job starts from another.
      EXPECT_TRUE(!c.staged_stores || c.q_stages >= 2);
    }
  }
}

TEST(HopperAttention, SkippingBeatenBuildsChangesNoChoice) {
  std::mt19937 random(2);
  const auto size = [&](unsigned bits) {
    return 1 + static_cast<int>(random() % (2U << (random() % bits)));
  };
  for (int trial = 0; trial < 1000; ++trial) {
    AttentionProblem p = prefill(size(13), 64 << (trial % 3), Scalar::bf16, size(7));
    if (trial % 2 == 0) p.right = 0;
    if (trial % 5 == 0) p = testing::with_pages(p, 16);
    EXPECT_EQ(planned(p).summary.predicted_us, planned(p, {.candidate = 0}).summary.predicted_us)
        << trial;
  }
}

TEST(HopperAttention, ReadsTransposedAndBroadcastInputsInPlace) {
  AttentionProblem p = prefill(1024, 128);
  p.q = transposed(p.q, 1024, 32, 128);
  p.k = transposed(p.k, 1024, 8, 128);
  p.v.batch = 0;
  const AttentionChoice choice = planned(p);
  EXPECT_EQ(choice.copies, Names{});
  EXPECT_TRUE(config_of(choice).q_transposed && config_of(choice).k_transposed);
}

TEST(HopperAttention, CopiesOnlyWhatTmaCannotLoad) {
  AttentionProblem p = prefill(1024, 128);
  p.k.alignment = 2;
  EXPECT_EQ(planned(p).copies, Names{"k"});

  p = prefill(1024, 128);
  p.v = transposed(p.v, 1024, 8, 128);
  p.kv_starts = {nullptr, 1, 0, Scalar::i32, 1};
  EXPECT_EQ(planned(p).copies, Names{"v"});
}

TEST(HopperAttention, FewTilesTakeFewerRows) {
  const AttentionProblem p = testing::decode_problem({2, 8, 8, 512, 512});
  EXPECT_EQ(planned(p).summary.tile.rows, 64);
}

TEST(HopperAttention, ALargePackedBatchKeepsItsTilesWhole) {
  AttentionProblem p = prefill(16384, 128, Scalar::bf16, 1);
  p.batch = 4;
  p.q.batch = p.k.batch = p.v.batch = p.out.batch = 0;
  p.cu_seqlens_q = p.cu_seqlens_k = {nullptr, 1, 0, Scalar::i32, 1};
  p.right = 0;
  EXPECT_EQ(planned(p).summary.schedule, Schedule::data_parallel);
}

TEST(HopperAttention, ACausalPromptOfTwoWavesKeepsItsTilesWhole) {
  AttentionProblem p = testing::decode_problem({1, 8, 8, 4730, 4730, 256, 256});
  p.right = 0;
  EXPECT_EQ(planned(p).summary.schedule, Schedule::data_parallel);
}

TEST(HopperAttention, GathersWhatTmaCannotLoadUnlessACopyPays) {
  const auto config_for = [](int queries, int page_size) {
    const AttentionProblem p = testing::decode_problem({1, 32, 8, queries, 4096, 128, 128});
    return config_of(planned(testing::with_pages(p, page_size)));
  };
  EXPECT_TRUE(config_for(128, 1).gathered);
  EXPECT_FALSE(config_for(128, 16).gathered);
  EXPECT_TRUE(config_for(4096, 1).copied());
  EXPECT_FALSE(config_for(4096, 16).copied());
}

TEST(HopperAttention, ManyShortSequencesShareEachSm) {
  EXPECT_EQ(config_of(planned(testing::decode_problem({512, 12, 12, 16, 16, 64, 64}))).blocks, 3);
  EXPECT_EQ(config_of(planned(prefill(4096, 64))).blocks, 1);
}

TEST(HopperAttention, SmallHeadsTakeFourWarpgroupsWhereTheyFitTheLength) {
  EXPECT_EQ(planned(testing::decode_problem({64, 12, 12, 256, 256, 64, 64})).summary.tile.rows,
            256);
  EXPECT_EQ(planned(testing::decode_problem({64, 12, 12, 384, 384, 64, 64})).summary.tile.rows,
            192);
}

TEST(HopperAttention, ShortSequencesGetLessOfL2) {
  const auto section_bytes = [](int tokens) {
    AttentionProblem p = prefill(tokens, 128, Scalar::bf16, 64);
    p.right = 0;
    const portable::AttentionTiling tiling = planned(p).tiling;
    return tiling.width.value * tiling.pack / p.group() * tokens * 512;
  };
  EXPECT_EQ(section_bytes(128), 2 << 20);
  EXPECT_EQ(section_bytes(1024), 16 << 20);
  EXPECT_EQ(section_bytes(8192), 32 << 20);
}

TEST(HopperAttention, ScansAMaskOnlyWhereThatCanPay) {
  const auto scans = [](const AttentionProblem& p) { return config_of(planned(p)).skips_steps; };
  AttentionProblem p = with_mask(prefill(4096, 128), Scalar::bf16);
  EXPECT_TRUE(scans(p));
  EXPECT_FALSE(scans(with_mask(prefill(256, 128), Scalar::bf16)));
  p.mask.head = p.mask.seq * p.q_len;
  EXPECT_FALSE(scans(p));
}

TEST(HopperAttention, CopiesAnUnalignedMaskUnlessItWouldGrow) {
  AttentionProblem p = with_mask(prefill(20001, 128), Scalar::bf16);
  EXPECT_EQ(planned(p).copies, Names{"mask"});
  p.mask.seq = -1;  // Toeplitz.
  EXPECT_EQ(planned(p).copies, Names{});
}

TEST(HopperAttention, TakesAForcedTileThatItWouldNotOffer) {
  const Tile tile{128, 48};
  EXPECT_EQ(planned(prefill(4096, 128), {.tile = tile}).summary.tile, tile);
}

TEST(HopperAttention, BatchInvariantBuildIgnoresTheBatch) {
  AttentionProblem alone = prefill(200, 64, Scalar::bf16, 1);
  AttentionProblem among = prefill(700, 64, Scalar::bf16, 64);
  alone.batch_invariant = among.batch_invariant = 1;
  EXPECT_EQ(planned(alone).summary.tile, planned(among).summary.tile);
  EXPECT_EQ(planned(alone).tiling.pack, planned(among).tiling.pack);
}

TEST(HopperAttention, CommonBuildsCompileWithoutSpills) {
  FOVEAL_SKIP_WITHOUT_NVRTC();
  const DeviceModel device = device_model("h100");
  const PlanOptions whole{.schedule = Schedule::data_parallel};
  testing::compile_planned(prefill(4096, 256), device, whole);
  testing::compile_planned(testing::with_pages(prefill(4096, 128), 16), device, whole);
  AttentionProblem quantised = testing::with_pages(prefill(4096, 128), 1);
  for (const Scalar cache : {Scalar::e4m3, Scalar::e5m2}) {
    quantised.k.dtype = quantised.v.dtype = cache;
    testing::compile_planned(quantised, device, whole);
  }
  testing::compile_planned(testing::decode_problem({512, 12, 12, 64, 64, 64, 64}), device);
  testing::compile_planned(with_mask(prefill(512, 64), Scalar::bf16), device, whole);
  testing::compile_planned(testing::decode_problem({1, 8, 1, 64, 8192}), device);
  testing::compile_planned(prefill(4096, 40), device, {.tile = Tile{256, 80}});
  testing::compile_planned(prefill(4096, 128), device, {.schedule = Schedule::stream_k});
}

// Three warpgroups leave the producer 32 registers and e4m3's carry few, so a few words spill
// outside the steps.
TEST(HopperAttention, TightBuildsKeepTheirProductsAsynchronous) {
  FOVEAL_SKIP_WITHOUT_NVRTC();
  AttentionProblem sparse = with_mask(prefill(4096, 64), Scalar::boolean);
  sparse.mask_blocks = {.seq = 64, .dim = 1, .dtype = Scalar::i8, .alignment = 16};
  for (const AttentionProblem& p : {prefill(16384, 128, Scalar::e4m3), sparse}) {
    const AttentionChoice choice = planned(p, {.schedule = Schedule::data_parallel});
    testing::compile_cleanly(planner::plan_of(p, choice).builds.back(), 90,
                             /*most_spilled_bytes=*/96);
  }
}

}  // namespace
}  // namespace foveal
