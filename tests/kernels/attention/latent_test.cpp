// The latent kernel's plans and builds, with no GPU.
#include "ops/attention/validate.h"
#include "support/cuda_compile.h"

namespace foveal {
namespace {

/// Its address only tells that V lies within K.
alignas(16) constexpr char kPool[16] = {};

AttentionArgs decode(int batch, int heads) {
  const TensorView k(kPool, DType::bf16, {64 * batch, 64, 1, 576});
  TensorView v = k;
  v.shape[3] = 512;
  return {.q = {nullptr, DType::bf16, {batch, 1, heads, 576}},
          .k = k,
          .v = v,
          .out = {nullptr, DType::bf16, {batch, 1, heads, 512}},
          .kv_lens = {nullptr, DType::i32, {batch}},
          .page_table = {nullptr, DType::i32, {batch, 64}}};
}

TEST(Latent, ManyHeadsShareTheirLoadsInPairs) {
  const PlanReport report = explain_attention(decode(64, 128), {}, device_model("h100"));
  EXPECT_EQ(report.candidates[report.chosen].kernel, "hopper_latent");
  EXPECT_EQ(report.candidates[report.chosen].variant, "128 heads packed, in pairs");
}

TEST(Latent, AFewSequencesFillTheDevice) {
  const PlanReport report = explain_attention(decode(4, 128), {}, device_model("h100"));
  const Candidate& plan = report.candidates[report.chosen];
  EXPECT_GE(plan.workers * plan.tile.rows / 64, device_model("h100").compute_units / 2);
}

TEST(Latent, CompilesCleanly) {
  FOVEAL_SKIP_WITHOUT_NVRTC();
  constexpr int kProducersSpill = 160;  // They have 32 registers.
  const auto problem = core::validate(decode(4, 128), {});
  const auto choice = planner::select(problem, device_model("h100"), {});
  for (const auto& build : planner::plan_of(problem, choice).builds) {
    SCOPED_TRACE(build.name);
    testing::compile_cleanly(build, 90, kProducersSpill);
  }
}

}  // namespace
}  // namespace foveal
