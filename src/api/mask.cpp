#include "foveal/mask.h"

#include "api/backends.h"
#include "ops/attention/mask.h"

namespace foveal {

void prepare_mask(const TensorView& mask, const TensorView& blocks, const Context& context) {
  const portable::MaskScan scan = core::validate_mask_scan(mask, blocks);
  const planner::Backend& backend = api::backend_for(mask.device);
  if (scan.count > 0) backend.scan_mask(scan, mask.device.index, context);
}

}  // namespace foveal
