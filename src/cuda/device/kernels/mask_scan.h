// Prepares a mask: a thread block reads one block of it at a time, and votes on its flags.
#pragma once

#include "portable/mask_scan.h"

namespace foveal::cuda {

template <portable::MaskScanConfig kConfig>
FOVEAL_INLINE void mask_scan(const portable::MaskScan& scan) {
  using portable::kAdmitsSome;
  using portable::kChangesSome;
  for (portable::i64 block = blockIdx.x; block < scan.count; block += gridDim.x) {
    const portable::u32 own = scan.flags<kConfig.threads>(block, threadIdx.x);
    const portable::u32 admits = __syncthreads_or(own & kAdmitsSome) ? kAdmitsSome : 0;
    const portable::u32 changes = __syncthreads_or(own & kChangesSome) ? kChangesSome : 0;
    if (threadIdx.x == 0) scan.blocks[block] = admits | changes;
  }
}

}  // namespace foveal::cuda
