#include "cuda/host/mask_scan.h"

#include <algorithm>

#include "cuda/host/kernel.h"

namespace foveal::cuda {
namespace {

constexpr portable::MaskScanConfig kConfig;

}  // namespace

KernelSource mask_scan_source() {
  return kernel_source<portable::MaskScan>({.name = "foveal_mask_scan",
                                            .header = "cuda/device/kernels/mask_scan.h",
                                            .function = "cuda::mask_scan",
                                            .config_type = "portable::MaskScanConfig",
                                            .params_type = "portable::MaskScan",
                                            .threads = kConfig.threads},
                                           kConfig);
}

void scan_mask(const portable::MaskScan& scan, int device, void* stream) {
  static const KernelSource kSource = mask_scan_source();
  const auto blocks = static_cast<std::uint32_t>(std::min<std::int64_t>(scan.count, 1 << 20));
  Kernel(kSource, device)
      .launch({.grid = {blocks, 1, 1}, .threads = kConfig.threads}, scan, stream);
}

}  // namespace foveal::cuda
