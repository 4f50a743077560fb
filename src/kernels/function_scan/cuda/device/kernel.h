// Finds the blocks of a mask_mod. Each lane bounds one block, and then the warp looks at those that
// the bounds leave open, one at a time.
#pragma once

#include "ops/attention/function_scan.h"
#include "ops/attention/mask_scan.h"
#include "tile/sm80/lanes.h"

namespace foveal::cuda {

template <MaskScanConfig kConfig, class F = CallersFunctions>
FOVEAL_INLINE void function_scan(const FunctionScan& scan) {
  const i64 index = i64{blockIdx.x} * kConfig.threads + threadIdx.x;
  const bool exists = index < scan.count();
  u32 flags = exists ? scan.bounded_flags<F>(scan.block(index)) : 0;
  u32 open = __ballot_sync(kFullWarp, flags == (kAdmitsSome | kChangesSome));
  for (; open != 0; open &= open - 1) {
    const int lane = __ffs(open) - 1;
    const u32 found = scan.exact_flags<F, WarpLanes>(scan.block(index - lane_index() + lane));
    if (lane == lane_index()) flags = found;
  }
  if (exists) scan.blocks[index] = flags;
}

}  // namespace foveal::cuda
