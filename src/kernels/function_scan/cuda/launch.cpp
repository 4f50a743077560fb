#include "kernels/function_scan/cuda/launch.h"

#include "ops/attention/mask_scan.h"
#include "runtime/cuda/launch.h"

namespace foveal::cuda {
namespace {

constexpr portable::MaskScanConfig kConfig;

}  // namespace

KernelSource function_scan_source(const portable::Functions& functions) {
  return kernel_source<portable::FunctionScan>(
      {.name = "foveal_function_scan",
       .header = "kernels/function_scan/cuda/device/kernel.h",
       .function = "cuda::function_scan",
       .config_type = "portable::MaskScanConfig",
       .params_type = "portable::FunctionScan",
       .threads = kConfig.threads,
       .source = core::function_source(
           {.mask_mod = functions.mask_mod, .first_mask_array = functions.first_mask_array})},
      kConfig);
}

void add_function_scan(const portable::FunctionScan& planned,
                       planner::Plan<portable::AttentionProblem>& plan) {
  const std::size_t blocks = plan.reserve(planned.count());
  const LaunchShape shape{
      .blocks = portable::ceil_div<std::int64_t>(planned.count(), kConfig.threads),
      .threads = kConfig.threads};
  add_launch(plan, function_scan_source(planned.problem.functions), shape,
             [=](portable::AttentionProblem& p, const planner::Call& call) {
               const portable::FunctionScan scan{p, call.workspace<portable::u8>(blocks),
                                                 planned.batches, planned.heads};
               p.mask_blocks = scan.result();
               return scan;
             });
}

}  // namespace foveal::cuda
