// FovealMaskBlocks: prepares a mask once for all the layers that share it.
#pragma once

#include "foveal/attention.h"
#include "ports.h"

namespace foveal::openvino {

/// The AttentionArgs::mask_blocks for a call whose mask is a view of `mask`, from that operator's
/// output. They are absent if the view cuts across blocks, or if skipping might change the result.
TensorView blocks_for(const AttentionArgs& call, double scale, const Port& mask,
                      const Port& prepared);

}  // namespace foveal::openvino
