// The builds for quantised and grouped products, with no GPU.
#include <gmock/gmock.h>

#include "ops/matmul/validate.h"
#include "support/cuda_compile.h"

namespace foveal {
namespace {

constexpr int kSize = 4096;

MatmulArgs linear(DType a, DType b, int rows) {
  return {.a = {nullptr, a, {rows, kSize}},
          .b = TensorView(nullptr, b, {kSize, kSize}).transposed(0, 1),
          .out = {nullptr, DType::bf16, {rows, kSize}}};
}

MatmulArgs packed(int rows, int group) {
  MatmulArgs args = linear(DType::bf16, DType::i8, rows);
  args.b = {nullptr, DType::i32, {kSize / 16, kSize / 32, 64}};
  args.b_scale = {nullptr, DType::bf16, {kSize / group, kSize}};
  args.b_zero = {nullptr, DType::i8, {kSize / group, kSize}};
  args.b_packing = kWeightPacking;
  return args;
}

Candidate chosen(const MatmulArgs& args) {
  const PlanReport report = explain_matmul(args, {}, device_model("h100"));
  return report.candidates[report.chosen];
}

TEST(AmpereWeights, FewRowsTakeTheLowestTileAndFillTheDevice) {
  const auto plan = chosen(packed(1, 128));
  EXPECT_EQ(plan.kernel, "ampere_weights");
  EXPECT_EQ(plan.tile.rows, 8);
  EXPECT_GE(plan.workers, 0.9 * device_model("h100").compute_units);
}

TEST(AmpereWeights, ThePlanSaysWhatIsReadSlowly) {
  MatmulArgs args = linear(DType::bf16, DType::i8, 16);
  EXPECT_EQ(chosen(args).variant, "steps of 128");
  args.b = args.b.transposed(0, 1);
  EXPECT_EQ(chosen(args).variant, "steps of 128, b read by elements");
}

TEST(AmpereWeights, CompilesCleanly) {
  FOVEAL_SKIP_WITHOUT_NVRTC();
  MatmulArgs blocks = linear(DType::e4m3, DType::e4m3, 512);
  blocks.a_scale = {nullptr, DType::f32, {512, kSize / 128}};
  blocks.b_scale = {nullptr, DType::f32, {kSize / 128, kSize / 128}};
  testing::compile_planned(core::validate(blocks, {}).problem, device_model("h100"));
  testing::compile_planned(core::validate(packed(512, 128), {}).problem, device_model("a100"));
}

}  // namespace
}  // namespace foveal
