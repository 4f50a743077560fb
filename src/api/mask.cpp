#include "foveal/mask.h"

#include "api/backends.h"
#include "ops/attention/mask.h"
#include "runtime/cpu/parallel.h"
#include "kernels/mask_scan/cuda/launch.h"
#include "runtime/sycl/runtime.h"

namespace foveal {
namespace {

void scan_on_host(const portable::MaskScan& scan, const Context& context) {
  constexpr std::int64_t kBlocksWorthAThread = 16;
  cpu::parallel_ranges(context, scan.count, kBlocksWorthAThread,
                       [&](std::int64_t begin, std::int64_t end) {
                         for (std::int64_t block = begin; block < end; ++block)
                           scan.blocks[block] = scan.flags<1>(block, 0);
                       });
}

}  // namespace

void prepare_mask(const TensorView& mask, const TensorView& blocks, const Context& context) {
  const portable::MaskScan scan = core::validate_mask_scan(mask, blocks);
  api::backend_for(mask.device);
  if (scan.count == 0) return;
  if (mask.device.kind == DeviceKind::cpu) return scan_on_host(scan, context);
  if (mask.device.kind == DeviceKind::cuda)
    return cuda::scan_mask(scan, mask.device.index, context.stream);
  oneapi::scan_mask(scan, mask.device.index, context.stream);
}

}  // namespace foveal
