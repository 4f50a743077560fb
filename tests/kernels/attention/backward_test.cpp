// The CUDA backward kernels, with no GPU: they fit each device, and compile for it.
#include "kernels/attention/ampere_backward/plan.h"
#include "support/cuda_compile.h"

namespace foveal {
namespace {

using portable::Array;
using portable::GradientProblem;
using portable::Scalar;

GradientProblem problem_of(Scalar dtype, int head_dim, int v_dim) {
  const Array rows{.seq = 256, .dim = 1, .dtype = dtype, .alignment = 16};
  GradientProblem g{.out = rows, .q = rows, .k = rows, .v = rows};
  portable::AttentionProblem& p = g.forward;
  p.q = p.k = p.v = p.out = rows;
  p.batch = p.heads = p.kv_heads = p.kv_rows = 2;
  p.q_len = p.kv_len = p.q_extent = p.kv_extent = 4096;
  p.head_dim = head_dim;
  p.v_dim = v_dim;
  return g;
}

GradientProblem with_every_feature(GradientProblem g) {
  g.mask = g.forward.mask = {.seq = 4096, .dim = 1, .dtype = Scalar::f32};
  g.sinks = g.forward.sinks = g.forward.alibi = {.head = 1, .dtype = Scalar::f32};
  g.forward.softcap = 30;
  g.forward.chunked = 1;
  return g;
}

TEST(AmpereBackward, EveryHeadSizeFitsEveryDevice) {
  for (const char* name : {"sm80", "sm89", "sm100", "sm120"}) {
    for (const Scalar dtype : {Scalar::bf16, Scalar::f32}) {
      for (int size = 1; size <= 256; size += 15) {
        for (const int v_dim : {1, size, 256}) {
          const GradientProblem g = with_every_feature(problem_of(dtype, size, v_dim));
          EXPECT_EQ(cuda::plan_backward(g, device_model(name)).builds.size(), 4U);
        }
      }
    }
  }
}

TEST(AmpereBackward, ScratchIsThreeNumbersForEachRow) {
  const auto plan = cuda::plan_backward(problem_of(Scalar::bf16, 128, 128), device_model("a100"));
  EXPECT_EQ(plan.workspace_bytes, 3 * sizeof(float) * 2 * 2 * 4096);
}

TEST(AmpereBackward, CompilesCleanly) {
  FOVEAL_SKIP_WITHOUT_NVRTC();
  GradientProblem g = with_every_feature(problem_of(Scalar::bf16, 32, 32));
  g.out.dtype = Scalar::f32;  // It is copied.
  for (const auto& build : cuda::plan_backward(g, device_model("a100")).builds) {
    SCOPED_TRACE(build.name);
    testing::compile_cleanly(build, 80);
  }
}

TEST(HopperBackward, EveryHeadSizeFits) {
  for (int size = 8; size <= 256; size += 8) {
    for (const int v_dim : {8, size, 256}) {
      const GradientProblem plain = problem_of(Scalar::bf16, size, v_dim);
      for (const GradientProblem& g : {plain, with_every_feature(plain)}) {
        const auto builds = cuda::plan_backward(g, device_model("h100")).builds;
        const auto passes = std::ranges::count_if(builds, [](const cuda::KernelSource& build) {
          return build.name.starts_with("foveal_hopper_backward");
        });
        EXPECT_GE(passes, 2) << size << "/" << v_dim;
      }
    }
  }
}

TEST(HopperBackward, CompilesCleanly) {
  FOVEAL_SKIP_WITHOUT_NVRTC();
  constexpr int kLoadersSpill = 64;
  for (const auto& build :
       cuda::plan_backward(problem_of(Scalar::bf16, 128, 128), device_model("h100")).builds) {
    SCOPED_TRACE(build.name);
    testing::compile_cleanly(build, 90, kLoadersSpill);
  }
}

}  // namespace
}  // namespace foveal
