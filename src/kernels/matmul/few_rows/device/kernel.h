// A product with a few rows of a. A block has a few strips of b's columns, and its warps take the
// steps along the depth in turn. So no tile is split between blocks.
#pragma once

#include "kernels/matmul/few_rows/device/result.h"
#include "tile/sm90/ptx/cluster.h"

namespace foveal::cuda {

template <FewRowsConfig kConfig>
FOVEAL_INLINE void few_rows(const FewRowsParams& params) {
  using namespace few;
  extern __shared__ __align__(128) char shared[];
  constexpr u32 kRound = kConfig.warps * Config::kDepth;
  const Operands& x = params.operands;
  const Result<kConfig> result(params, shared);
  u32 depth = threadIdx.x / Warp::kLanes * Config::kDepth;
  // While the kernel ahead ends. L2 is coherent, so nothing stale can come of it.
  if (depth < lesser<u32>(kRound / 2, x.k)) prefetch_step<kConfig>(x, depth);
  wait_for_earlier_kernels();
  Sums<kConfig> sums = {};
  result.prepare();
#pragma unroll 1
  for (; depth < x.k; depth += kRound) {
    Step<kConfig> step;
    step.load(x, depth);
    keep_order();  // All the loads go first.
    step.add_to(sums);
  }
  admit_next_kernel();
  result.write(sums);
}

}  // namespace foveal::cuda
