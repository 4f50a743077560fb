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

MatmulArgs in_blocks(int rows) {
  MatmulArgs args = linear(DType::e4m3, DType::e4m3, rows);
  args.a_scale = {nullptr, DType::f32, {rows, kSize / 128}};
  args.b_scale = {nullptr, DType::f32, {kSize / 128, kSize / 128}};
  return args;
}

Candidate chosen(const MatmulArgs& args, const char* device = "a100") {
  const PlanReport report = explain_matmul(args, {}, device_model(device));
  return report.candidates[report.chosen];
}

TEST(Weights, FewRowsTakeTheLowestTileAndFillTheDevice) {
  for (const char* device : {"a100", "h100"}) {
    const auto plan = chosen(packed(1, 128), device);
    EXPECT_EQ(plan.kernel, "few_rows");
    EXPECT_EQ(plan.tile.rows, 8);
    EXPECT_GE(plan.workers, 0.85 * device_model(device).compute_units);
  }
}

TEST(FewRows, TakesUpToSixteenRows) {
  EXPECT_EQ(chosen(packed(16, 128), "h100").kernel, "few_rows");
  EXPECT_EQ(chosen(packed(17, 128), "a100").kernel, "ampere_weights");
  EXPECT_EQ(chosen(packed(17, 128), "h100").kernel, "hopper_weights");
}

TEST(FewRows, EveryBuildCompilesCleanly) {
  FOVEAL_SKIP_WITHOUT_NVRTC();
  const DeviceModel& device = device_model("h100");
  for (const MatmulArgs& args : {packed(1, 128), linear(DType::bf16, DType::e4m3, 16)}) {
    const PlanReport report = explain_matmul(args, {}, device);
    for (int i = 0; i < std::ssize(report.candidates); ++i) {
      if (report.candidates[i].kernel != "few_rows") continue;
      testing::compile_planned(core::validate(args, {}).problem, device, {.candidate = i});
    }
  }
}

TEST(HopperWeights, LeavesSmallGroupsToTheGeneralKernel) {
  EXPECT_EQ(chosen(packed(1, 64), "h100").kernel, "ampere_weights");
}

TEST(HopperWeights, CompilesCleanly) {
  FOVEAL_SKIP_WITHOUT_NVRTC();
  for (const MatmulArgs& args : {in_blocks(4096), packed(128, 128)}) {
    testing::compile_planned(core::validate(args, {}).problem, device_model("h100"));
  }
}

TEST(AmpereWeights, ThePlanSaysWhatIsReadSlowly) {
  MatmulArgs args = linear(DType::bf16, DType::i8, 32);
  EXPECT_EQ(chosen(args).variant, "steps of 128");
  args.b = args.b.transposed(0, 1);
  EXPECT_EQ(chosen(args).variant, "steps of 128, b read by elements");
}

TEST(AmpereWeights, CompilesCleanly) {
  FOVEAL_SKIP_WITHOUT_NVRTC();
  testing::compile_planned(core::validate(in_blocks(512), {}).problem, device_model("h100"),
                           {.backend = BackendKind::cuda});
  testing::compile_planned(core::validate(packed(512, 128), {}).problem, device_model("a100"));
}

}  // namespace
}  // namespace foveal
