#include "kernels/mask_scan/cuda/launch.h"

#include <algorithm>

namespace foveal::cuda {
namespace {

constexpr portable::MaskScanConfig kConfig;

}  // namespace

KernelSource mask_scan_source() {
  return kernel_source<portable::MaskScan>({.name = "foveal_mask_scan",
                                            .header = "kernels/mask_scan/cuda/device/kernel.h",
                                            .function = "cuda::mask_scan",
                                            .config_type = "portable::MaskScanConfig",
                                            .params_type = "portable::MaskScan",
                                            .threads = kConfig.threads},
                                           kConfig);
}

void scan_mask(const portable::MaskScan& scan, const Kernel& kernel, void* stream) {
  const auto blocks = static_cast<std::uint32_t>(std::min<std::int64_t>(scan.count, 1 << 20));
  kernel.launch({.grid = {blocks, 1, 1}, .threads = kConfig.threads, .overlap_previous = true},
                scan, stream);
}

void scan_mask(const portable::MaskScan& scan, int device, void* stream) {
  static const KernelSource kSource = mask_scan_source();
  scan_mask(scan, Kernel(kSource, device), stream);
}

}  // namespace foveal::cuda
