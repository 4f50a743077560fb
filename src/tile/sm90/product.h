// A warpgroup's tile product: d (+)= a * b, over the operands' whole depth.
//
// It only issues instructions. Put wgmma_fence() before it and wgmma_commit() after it, and touch
// neither d nor a's registers until wgmma_wait() and d.pin().
#pragma once

#include "tile/sm80/fragment.h"
#include "tile/sm90/ptx/wgmma.h"
#include "tile/sm90/shared_tile.h"

namespace foveal::cuda {

/// Uses the first 64 of a's extent, and the first kColumns of b's.
template <int kColumns, TileShape kA, TileShape kB>
FOVEAL_INLINE void multiply(Accumulator<kColumns>& d, SharedTile<kA> a, SharedTile<kB> b,
                            bool accumulate) {
  static_assert(kA.depth == kB.depth && kA.dtype == kB.dtype && kColumns <= kB.extent);
#pragma unroll
  for (int step = 0; step < SharedTile<kB>::kSteps; ++step) {
    Wgmma<kColumns>::template from_shared<kB.dtype, kA.transposed, kB.transposed>(
        d.r, a.descriptor(step), b.descriptor(step), accumulate || step > 0);
  }
}

template <int kColumns, Scalar kType, int kDepth, TileShape kB>
FOVEAL_INLINE void multiply(Accumulator<kColumns>& d, const RegisterOperand<kType, kDepth>& a,
                            SharedTile<kB> b, bool accumulate) {
  static_assert(kDepth <= kB.depth && kType == kB.dtype && kColumns <= kB.extent);
#pragma unroll
  for (int step = 0; step < RegisterOperand<kType, kDepth>::kSize / 4; ++step) {
    Wgmma<kColumns>::template from_registers<kType, kB.transposed>(
        d.r, a.r + 4 * step, b.descriptor(step), accumulate || step > 0);
  }
}

}  // namespace foveal::cuda
