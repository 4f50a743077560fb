// The one list of the kernels that the planner chooses among, in the order that they are asked.
#include "kernels/registry.h"

// Declares the kernel as it lists it, so that a kernel takes one line.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define FOVEAL_KERNEL(backend, name)                       \
  {                                                        \
    BackendKind::backend, []() -> const Kernel<Problem>& { \
      extern const Kernel<Problem> name;                   \
      return name;                                         \
    }()                                                    \
  }
// NOLINTEND(bugprone-macro-parentheses)

namespace foveal::planner {

std::span<const Registered<portable::AttentionProblem>> registry(
    const portable::AttentionProblem& /*problem*/) {
  using Problem = portable::AttentionProblem;
  static const Registered<Problem> kKernels[] = {
      FOVEAL_KERNEL(hopper, kPrefixedAttention), FOVEAL_KERNEL(hopper, kMixedAttention),
      FOVEAL_KERNEL(hopper, kLatentAttention),   FOVEAL_KERNEL(hopper, kDecode),
      FOVEAL_KERNEL(hopper, kHopperAttention),   FOVEAL_KERNEL(cuda, kDecode),
      FOVEAL_KERNEL(cuda, kAmpereAttention),     FOVEAL_KERNEL(cpu, kCpuAttention),
      FOVEAL_KERNEL(sycl, kXeAttention),         FOVEAL_KERNEL(sycl, kSyclAttention),
      FOVEAL_KERNEL(hip, kCdnaAttention),
  };
  return kKernels;
}

std::span<const Registered<portable::MatmulProblem>> registry(
    const portable::MatmulProblem& /*problem*/) {
  using Problem = portable::MatmulProblem;
  static const Registered<Problem> kKernels[] = {
      FOVEAL_KERNEL(hopper, kHopperMatmul),  FOVEAL_KERNEL(hopper, kFewRows),
      FOVEAL_KERNEL(hopper, kHopperWeights), FOVEAL_KERNEL(cuda, kAmpereMatmul),
      FOVEAL_KERNEL(cuda, kFewRows),         FOVEAL_KERNEL(cuda, kAmpereWeights),
      FOVEAL_KERNEL(cpu, kCpuMatmul),        FOVEAL_KERNEL(sycl, kXeMatmul),
      FOVEAL_KERNEL(sycl, kSyclMatmul),      FOVEAL_KERNEL(hip, kCdnaMatmul),
  };
  return kKernels;
}

}  // namespace foveal::planner
