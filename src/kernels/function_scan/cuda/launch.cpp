#include "kernels/function_scan/cuda/launch.h"

#include "ops/attention/gradient_problem.h"
#include "runtime/cuda/launch.h"

namespace foveal::cuda {
namespace {

constexpr portable::FunctionScanConfig kConfig;
constexpr int kThreads = 32 * kConfig.warps;

portable::AttentionProblem& forward_of(portable::AttentionProblem& p) { return p; }
portable::AttentionProblem& forward_of(portable::GradientProblem& g) { return g.forward; }

}  // namespace

KernelSource function_scan_source(const portable::Functions& functions) {
  return kernel_source<portable::FunctionScan>(
      {.name = "foveal_function_scan",
       .header = "kernels/function_scan/cuda/device/kernel.h",
       .function = "cuda::function_scan",
       .config_type = "portable::FunctionScanConfig",
       .params_type = "portable::FunctionScan",
       .threads = kThreads,
       .source = core::function_source(
           {.mask_mod = functions.mask_mod, .first_mask_array = functions.first_mask_array})},
      kConfig);
}

template <class Problem>
void add_function_scan(const portable::FunctionScan& planned, planner::Plan<Problem>& plan) {
  const std::size_t blocks = plan.reserve(planned.all_rows() * planned.row_bytes());
  const LaunchShape shape{
      .blocks = planned.all_rows(), .threads = kThreads, .overlap_previous = true};
  add_launch(plan, function_scan_source(planned.problem.functions), shape,
             [=](Problem& problem, const planner::Call& call) {
               portable::AttentionProblem& p = forward_of(problem);
               const portable::FunctionScan scan{p, call.workspace<portable::u8>(blocks),
                                                 planned.batches, planned.heads};
               p.mask_blocks = scan.result();
               return scan;
             });
}

template void add_function_scan(const portable::FunctionScan&,
                                planner::Plan<portable::AttentionProblem>&);
template void add_function_scan(const portable::FunctionScan&,
                                planner::Plan<portable::GradientProblem>&);

}  // namespace foveal::cuda
