// The backward pass's two small kernels.
#pragma once

#include "kernels/attention/ampere_backward/config.h"

namespace foveal::cuda {

using namespace portable;

/// Copies between any two float dtypes and layouts. A warp takes a row at a time.
template <BackwardChoreConfig kConfig>
FOVEAL_INLINE void backward_fill(const FillParams& params) {
  constexpr int kWarps = kConfig.threads / 32;
  const GradientSizes& sizes = params.sizes;
  const i64 rows = i64{sizes.batch} * sizes.queries * sizes.heads;
  for (i64 row = i64{blockIdx.x} * kWarps + threadIdx.x / 32; row < rows;
       row += i64{gridDim.x} * kWarps) {
    const i64 token = row / sizes.heads;
    for (int column = threadIdx.x % 32; column < sizes.keys; column += 32) {
      const auto in = [&](const Array& array) {
        return array.offset(token / sizes.queries, row % sizes.heads, token % sizes.queries,
                            column);
      };
      store(params.to, in(params.to), params.from ? load(params.from, in(params.from)) : 0);
    }
  }
}

/// A block sums one entry of grad_sinks, in a fixed tree.
template <BackwardChoreConfig kConfig>
FOVEAL_INLINE void backward_sinks(const BackwardParams& params) {
  extern __shared__ __align__(128) char shared[];
  const GradientProblem& g = params.problem;
  auto* const sums = reinterpret_cast<float*>(shared);
  const int thread = threadIdx.x;
  sums[thread] = share_of_sink<float>(g, params.terms, blockIdx.x, thread, kConfig.threads);
  for (int half = kConfig.threads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (thread < half) sums[thread] += sums[thread + half];
  }
  if (thread == 0) store_sink(g, blockIdx.x, sums[0]);
}

}  // namespace foveal::cuda
