// Prepared masks, whose hidden blocks cost nothing. See docs/masks.md.
#pragma once

#include "foveal/context.h"
#include "foveal/tensor.h"

namespace foveal {

/// A row-major view, with no address, of the shape and dtype of a mask's blocks.
FOVEAL_API TensorView mask_blocks_result(const TensorView& mask);

/// Sums up each block of `mask` in `blocks`, for AttentionArgs::mask_blocks. Call it again whenever
/// the mask changes.
FOVEAL_API void prepare_mask(const TensorView& mask, const TensorView& blocks,
                             const Context& context = {});

}  // namespace foveal
