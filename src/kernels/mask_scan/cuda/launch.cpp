#include "kernels/mask_scan/cuda/launch.h"

#include <algorithm>

#include "runtime/cuda/launch.h"
#include "runtime/cuda/runtime.h"

namespace foveal::cuda {
namespace {

constexpr portable::MaskScanConfig kConfig;

LaunchShape shape_of(const portable::MaskScan& scan) {
  return {.blocks = std::min<std::int64_t>(scan.count, 1 << 20),
          .threads = kConfig.threads,
          .overlap_previous = true};
}

}  // namespace

const KernelSource& mask_scan_source() {
  static const KernelSource kSource =
      kernel_source<portable::MaskScan>({.name = "foveal_mask_scan",
                                         .header = "kernels/mask_scan/cuda/device/kernel.h",
                                         .function = "cuda::mask_scan",
                                         .config_type = "portable::MaskScanConfig",
                                         .params_type = "portable::MaskScan",
                                         .threads = kConfig.threads},
                                        kConfig);
  return kSource;
}

void GpuBackend::scan_mask(const portable::MaskScan& scan, int device,
                           const Context& context) const {
  launch(load(mask_scan_source(), device), shape_of(scan), &scan, device, context.stream);
}

void add_mask_scan(const portable::AttentionProblem& problem,
                   planner::Plan<portable::AttentionProblem>& plan) {
  const portable::MaskScan planned = portable::mask_scan_of(problem);
  const std::size_t blocks = plan.reserve(planned.count);
  add_launch(plan, mask_scan_source(), shape_of(planned),
             [=](portable::AttentionProblem& p, const planner::Call& call) {
               portable::MaskScan scan = planned;
               scan.mask.data = p.mask.data;
               scan.blocks = call.workspace<portable::u8>(blocks);
               p.mask_blocks = portable::result_of(scan);
               return scan;
             });
}

}  // namespace foveal::cuda
