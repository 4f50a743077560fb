// Compiles CUDA kernels with no GPU, and fails the test on what ptxas only remarks upon.
#pragma once

#include <gtest/gtest.h>

#include <string>

#include "kernels/select.h"
#include "runtime/jit/compiler.h"

namespace foveal::testing {

/// Empty if NVRTC can be loaded.
inline std::string why_no_compiler() {
  try {
    cuda::compiler_info();
    return "";
  } catch (const BackendError& error) {
    return error.what();
  }
}

#define FOVEAL_SKIP_WITHOUT_NVRTC()                                            \
  if (const auto reason = foveal::testing::why_no_compiler(); !reason.empty()) \
  GTEST_SKIP() << reason

/// Fails on spills, on warnings, and on ptxas's notices C75xx: that it serialised wgmma, ignored
/// setmaxnreg or added waits.
inline cuda::Compiled compile_cleanly(const cuda::KernelSource& source, int architecture,
                                      int most_spilled_bytes = 0) {
  cuda::Compiled compiled = cuda::compile(source, architecture);
  const auto says = [&](const char* text) { return compiled.log.find(text) != std::string::npos; };
  const std::size_t spills = compiled.log.rfind(',', compiled.log.find(" bytes spill stores"));
  EXPECT_LE(std::stoi(compiled.log.substr(spills + 1)), most_spilled_bytes) << compiled.log;
  EXPECT_FALSE(says("(C75") || says("warning")) << compiled.log;
  return compiled;
}

/// Compiles the kernel that the planner picks. The problem's addresses may be null.
template <class Problem>
cuda::Compiled compile_planned(const Problem& problem, const DeviceModel& device,
                               const PlanOptions& options = {}) {
  const auto choice = planner::select(problem, device, options);
  SCOPED_TRACE(choice.summary.kernel + ", " + choice.summary.variant);
  return compile_cleanly(planner::plan_of(problem, choice).builds.back(), device.architecture);
}

}  // namespace foveal::testing
