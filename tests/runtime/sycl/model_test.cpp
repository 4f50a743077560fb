// Which form of the tile product a device gets, with a stand-in for its matrix units.
#include "runtime/sycl/model.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "foveal/attention.h"
#include "foveal/matmul.h"

namespace foveal::oneapi {
namespace {

using portable::SyclProduct;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

const DeviceFacts kGpu{.name = "GPU",
                       .is_gpu = true,
                       .lists_matrix_shape = true,
                       .cores = 20,
                       .clock_mhz = 2000,
                       .local_bytes = 64 << 10};

void multiply_rightly(SyclProduct /*form*/, TileSample& sample) {
  for (int place = 0; place < std::ssize(sample.product); ++place) {
    const float* row = &sample.a[place / sample.kColumns * sample.kDepth];
    sample.product[place] = 0;
    for (int k = 0; k < sample.kDepth; ++k) {
      sample.product[place] += row[k] * sample.b[k * sample.kColumns + place % sample.kColumns];
    }
  }
}

std::set<std::string> forms_on(const DeviceModel& model, DType dtype = DType::bf16) {
  const TensorView square(nullptr, dtype, {512, 512});
  std::set<std::string> forms;
  const PlanReport report = explain_matmul({.a = square, .b = square, .out = square}, {}, model);
  for (const Candidate& candidate : report.candidates) forms.insert(candidate.variant);
  return forms;
}

TEST(SyclModel, MatrixUnitsThatPassAreOfferedFor16BitOperands) {
  const DeviceModel model = model_of(kGpu, multiply_rightly);
  EXPECT_THAT(forms_on(model), ElementsAre("joint_matrix", "sub-group FMA"));
  EXPECT_THAT(forms_on(model, DType::f32), ElementsAre("sub-group FMA"));
}

TEST(SyclModel, AShapeThatIsNotListedIsNeverTried) {
  DeviceFacts facts = kGpu;
  facts.lists_matrix_shape = false;
  const DeviceModel model = model_of(facts, [](SyclProduct, TileSample&) { FAIL(); });
  EXPECT_THAT(forms_on(model), ElementsAre("sub-group FMA"));
}

TEST(SyclModel, AnyFaultInOneMatrixFormRulesThemOutAndIsNamed) {
  using Fault = void (*)(TileSample&);
  const Fault faults[] = {
      [](TileSample& s) { std::swap(s.product[1], s.product[s.kColumns]); },
      [](TileSample& s) { s.product[std::size(s.product) - 1] += 1; },
      [](TileSample& s) {
        for (float& sum : s.product) sum = portable::from_f16(portable::to_f16(sum));
      },
      [](TileSample&) { throw BackendError("the kernel did not build\nand a long log"); }};
  for (const SyclProduct faulty : {SyclProduct::matrix_f16, SyclProduct::matrix_bf16}) {
    for (const Fault fault : faults) {
      const DeviceModel model = model_of(kGpu, [&](SyclProduct form, TileSample& sample) {
        multiply_rightly(form, sample);
        if (form == faulty) fault(sample);
      });
      EXPECT_THAT(model.name, HasSubstr("failed its self-check"));
      EXPECT_THAT(forms_on(model), ElementsAre("sub-group FMA"));
    }
  }
}

TEST(SyclModel, KernelsThatWriteNothingDoNotPass) {
  EXPECT_NE(fault_of_matrix_forms([](SyclProduct, TileSample&) {}), "");
}

TEST(SyclModel, ADeviceThatLacksSomethingHasNoBackEnd) {
  DeviceFacts facts = kGpu;
  facts.lacks = "sub-groups of 16";
  const DeviceModel model = model_of(facts, multiply_rightly);
  EXPECT_EQ(model.backend, BackendKind::automatic);
  EXPECT_EQ(model.name, "GPU (without sub-groups of 16)");
}

TEST(SyclModel, TheLargestHeadsFit64KiBOfLocalMemory) {
  const TensorView keys(nullptr, DType::f32, {1, 100, 1, 576});
  const TensorView values(nullptr, DType::f32, {1, 100, 1, 512});
  const PlanReport report = explain_attention({.q = keys, .k = keys, .v = values, .out = values},
                                              {}, model_of(kGpu, multiply_rightly));
  EXPECT_EQ(report.candidates.at(0).kernel, "sycl_attention");
}

}  // namespace
}  // namespace foveal::oneapi
