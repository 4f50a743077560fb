// Which kernels a SYCL device gets, with a stand-in for its self-check's products.
#include "runtime/sycl/model.h"

#include <gmock/gmock.h>

#include <set>

#include "foveal/attention.h"
#include "foveal/matmul.h"

namespace foveal::oneapi {
namespace {

using portable::Scalar;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

constexpr int kSide = TileSample::kSide;

const DeviceFacts kGpu{.name = "GPU",
                       .is_gpu = true,
                       .has_dpas = true,
                       .cores = 20,
                       .clock_mhz = 2000,
                       .local_bytes = 64 << 10};

void multiply_rightly(Scalar dtype, TileSample& sample) {
  for (int form = 0; form < TileSample::forms; ++form) {
    for (int place = 0; place < kSide * kSide; ++place) {
      sample.products[form][place / kSide][place % kSide] =
          expected_product(sample, dtype, form, place / kSide, place % kSide);
    }
  }
}

std::set<std::string> kernels_on(const DeviceModel& model, DType dtype = DType::bf16) {
  const TensorView square(nullptr, dtype, {512, 512});
  std::set<std::string> kernels;
  const PlanReport report = explain_matmul({.a = square, .b = square, .out = square}, {}, model);
  for (const Candidate& candidate : report.candidates) kernels.insert(candidate.kernel);
  return kernels;
}

std::string attention_on(DType dtype, int head_dim, int v_dim) {
  const TensorView keys(nullptr, dtype, {1, 100, 1, head_dim});
  const TensorView values(nullptr, dtype, {1, 100, 1, v_dim});
  const PlanReport report = explain_attention({.q = keys, .k = keys, .v = values, .out = values},
                                              {}, model_of(kGpu, multiply_rightly));
  const Candidate& chosen = report.candidates.at(report.chosen);
  return chosen.kernel + ": " + chosen.variant;
}

TEST(SyclModel, DpasThatPassesIsOfferedFor16BitOperands) {
  const DeviceModel model = model_of(kGpu, multiply_rightly);
  EXPECT_THAT(kernels_on(model), ElementsAre("sycl_matmul", "xe_matmul"));
  EXPECT_THAT(kernels_on(model, DType::f32), ElementsAre("sycl_matmul"));
}

TEST(SyclModel, DpasIsNeverTriedOnADeviceThatLacksIt) {
  DeviceFacts facts = kGpu;
  facts.has_dpas = false;
  const DeviceModel model = model_of(facts, [](Scalar, TileSample&) { FAIL(); });
  EXPECT_THAT(kernels_on(model), ElementsAre("sycl_matmul"));
}

TEST(SyclModel, AnyFaultInOneDtypeRulesDpasOutAndIsNamed) {
  using Fault = void (*)(TileSample&);
  const Fault faults[] = {
      [](TileSample& s) { std::swap(s.products[0][0][1], s.products[0][1][0]); },
      [](TileSample& s) { s.products[TileSample::forms - 1][kSide - 1][kSide - 1] += 1; },
      [](TileSample& s) {
        for (float& sum : s.products[1][0]) sum = portable::from_bf16(portable::to_bf16(sum));
      },
      [](TileSample&) { throw BackendError("the kernel did not build\nand a long log"); }};
  for (const Scalar faulty : {Scalar::f16, Scalar::bf16}) {
    for (const Fault fault : faults) {
      const DeviceModel model = model_of(kGpu, [&](Scalar dtype, TileSample& sample) {
        multiply_rightly(dtype, sample);
        if (dtype == faulty) fault(sample);
      });
      EXPECT_THAT(model.name, HasSubstr("failed its self-check"));
      EXPECT_THAT(kernels_on(model), ElementsAre("sycl_matmul"));
    }
  }
}

TEST(SyclModel, DpasThatFlushesSubnormalsDoesNotPass) {
  const auto flushing = [](Scalar dtype, TileSample& sample) {
    for (auto& line : sample.b) {
      for (portable::u16& bits : line) bits = (bits & 0x7C00) == 0 ? 0 : bits;
    }
    multiply_rightly(dtype, sample);
  };
  EXPECT_THAT(fault_of_dpas(flushing), StartsWith("float16"));
}

TEST(SyclModel, KernelsThatWriteNothingDoNotPass) {
  EXPECT_NE(fault_of_dpas([](Scalar, TileSample&) {}), "");
}

TEST(SyclModel, ADeviceThatLacksSomethingHasNoBackEnd) {
  DeviceFacts facts = kGpu;
  facts.lacks = "sub-groups of 16";
  const DeviceModel model = model_of(facts, multiply_rightly);
  EXPECT_EQ(model.backend, BackendKind::automatic);
  EXPECT_EQ(model.name, "GPU (without sub-groups of 16)");
}

TEST(SyclModel, ThePlainKernelRunsOnlyWhatDpasCannot) {
  EXPECT_THAT(attention_on(DType::bf16, 192, 128), StartsWith("xe_attention: block loads"));
  EXPECT_THAT(attention_on(DType::f16, 8, 8), StartsWith("xe_attention: row loads"));
  EXPECT_THAT(attention_on(DType::f16, 100, 100), StartsWith("sycl_attention"));
  // The largest heads fit 64 KiB of local memory.
  EXPECT_THAT(attention_on(DType::f32, 576, 512), StartsWith("sycl_attention"));
}

}  // namespace
}  // namespace foveal::oneapi
