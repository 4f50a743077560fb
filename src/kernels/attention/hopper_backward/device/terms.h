// What is constant along a query's row of gradients: worked out, stored, and read back.
#pragma once

#include "kernels/attention/hopper_backward/device/rings.h"

namespace foveal::cuda::backward {

FOVEAL_INLINE FoldedTerms folded(const RowGradient& row) {
  return {is_coarse(row) || row.factor != 1 ? infinity() : -row.base * kLog2E, row.baseline};
}
FOVEAL_INLINE bool is_folded(float shift) { return shift != infinity(); }
FOVEAL_INLINE RowGradient unfolded(const FoldedTerms& row) {
  return {-row.shift * kLn2, 1, row.baseline};
}

/// Of the lane's two queries. The warp's rows of `grad_out` start at `top` in their tile, and at
/// `first` in their sequence. The lanes that share a row each take every fourth 16 bytes.
template <Config kConfig, class Tile>
FOVEAL_INLINE void find_terms(RowGradient (&terms)[2], const GradientProblem& g, const Job& job,
                              Tile grad_out, int top, int first) {
  constexpr int kChunks = kConfig.v_dim / 8;
  constexpr int kEach = ceil_div(kChunks, 4);
  const AttentionProblem& p = g.forward;
  const Sequence& s = job.sequence;
  uint4 out[2][kEach];
  float lse[2];
  float grad_lse[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int token = s.q_base + lesser(first + lane_row(half), job.stored.end - 1);
    const auto* const row = reinterpret_cast<const uint4*>(static_cast<const u16*>(p.out.data) +
                                                           p.out.offset(s.batch, job.head, token));
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int chunk = 4 * i + lane_index() % 4;
      out[half][i] = 4 * i + 4 <= kChunks || chunk < kChunks ? __ldcg(row + chunk) : uint4{};
    }
    lse[half] = read_element<float>(p.lse.data, p.lse.offset(s.batch, job.head, token));
    grad_lse[half] = g.lse ? load(g.lse, g.lse.offset(s.batch, job.head, token)) : 0;
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float even = 0;
    float odd = 0;
    const auto add = [&](u32 left, u32 right) {
      const float2 a = unpack_pair<kConfig.dtype>(left);
      const float2 b = unpack_pair<kConfig.dtype>(right);
      even = fmaf(a.x, b.x, even);
      odd = fmaf(a.y, b.y, odd);
    };
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int chunk = lesser(4 * i + lane_index() % 4, kChunks - 1);
      const uint4 pull = in_shared<uint4>(grad_out.chunk_address(top + lane_row(half), chunk));
      add(out[half][i].x, pull.x);
      add(out[half][i].y, pull.y);
      add(out[half][i].z, pull.z);
      add(out[half][i].w, pull.w);
    }
    terms[half] = row_gradient(lse[half], row_sum(even + odd), grad_lse[half]);
  }
}

FOVEAL_INLINE void store_terms(const Params& params, const Job& job, int first,
                               const RowGradient (&terms)[2]) {
  const i64 origin = first_term(params.problem.forward, job.sequence, job.head);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = first + lane_row(half);
    if (query >= job.stored.end || lane_column() != 0) continue;
    params.terms[origin + query] = terms[half];
    params.folded[origin + query] = folded(terms[half]);
  }
}

}  // namespace foveal::cuda::backward
