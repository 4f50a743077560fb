// The rules of a mask's blocks, which prepare_mask() writes and attention reads.
#pragma once

#include "base/checks.h"
#include "ops/attention/mask_scan.h"

namespace foveal::core {

/// Checks `mask`, and returns a view with no address of the blocks that it has.
TensorView blocks_of(const Checks& check, const TensorView& mask);

/// `blocks` has the dtype and shape of those that `mask` has.
void check_blocks(const Checks& check, const TensorView& mask, Named blocks);

/// All the rules of prepare_mask().
portable::MaskScan validate_mask_scan(const TensorView& mask, const TensorView& blocks);

}  // namespace foveal::core
