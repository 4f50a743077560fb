#include <gtest/gtest.h>

#include "support/cuda_compile.h"
#include "support/decode_problems.h"

namespace foveal::testing {
namespace {

using portable::Scalar;

void compile_decode(const portable::AttentionProblem& problem, int architecture) {
  DeviceModel device = device_model(architecture == 90 ? "h100" : "a100");
  device.architecture = architecture;
  if (architecture == 89 || architecture == 120) device.shared_memory_bytes = 99L * 1024;
  ASSERT_EQ(planner::select(problem, device, {}).summary.kernel, "decode");
  compile_planned(problem, device);
}

TEST(DecodeKernel, CompilesForHopper) {
  FOVEAL_SKIP_WITHOUT_NVRTC();
  compile_decode(decode_problem({.batch = 1}), 90);
  compile_decode(with_pages(decode_problem({.batch = 32, .cache = Scalar::e4m3}), 16), 90);
  compile_decode(with_pages(decode_problem({.batch = 32, .cache = Scalar::e5m2}), 16), 80);
  compile_decode(
      decode_problem(
          {.heads = 16, .kv_heads = 1, .head_dim = 576, .v_dim = 512, .cache = Scalar::e4m3}),
      90);
  compile_decode(
      with_pages(
          decode_problem({.batch = 64, .heads = 128, .kv_heads = 1, .head_dim = 320, .v_dim = 256}),
          64),
      90);
}

TEST(DecodeKernel, CompilesWithKeyIndices) {
  FOVEAL_SKIP_WITHOUT_NVRTC();
  auto problem = with_pages(
      decode_problem({.batch = 64, .heads = 128, .kv_heads = 1, .head_dim = 320, .v_dim = 256}),
      64);
  problem.top_k = 2048;
  problem.key_indices = {.batch = 2048, .dim = 1, .dtype = Scalar::i32};
  compile_decode(problem, 90);
}

TEST(DecodeKernel, CompilesForOtherArchitectures) {
  FOVEAL_SKIP_WITHOUT_NVRTC();
  compile_decode(with_every_option(decode_problem({.q_len = 4, .cache = Scalar::e4m3})), 80);
  compile_decode(decode_problem({.head_dim = 72, .q = Scalar::f16}), 89);
  compile_decode(with_pages(decode_problem({.cache = Scalar::i8}), 1), 100);
  compile_decode(decode_problem({.head_dim = 256}), 120);
}

}  // namespace
}  // namespace foveal::testing
