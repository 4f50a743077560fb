// What a computing warp does with its 16 rows when a job ends: merge, normalise and write.
#pragma once

#include "cuda/device/kernels/hopper_attention/rows.h"
#include "cuda/device/tile/softmax.h"
#include "portable/softmax_merge.h"

namespace foveal::cuda::prefill {

/// Lane l of a row's four ends up with register l of each.
FOVEAL_INLINE void transpose_in_row(u32 (&x)[4]) {
#pragma unroll
  for (int distance = 1; distance < 4; distance *= 2) {
    const bool upper = (lane_index() & distance) != 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if ((i & distance) != 0) continue;
      const u32 got = __shfl_xor_sync(kFullWarp, upper ? x[i] : x[i + distance], distance);
      x[i] = upper ? got : x[i];
      x[i + distance] = upper ? x[i + distance] : got;
    }
  }
}

template <Config kConfig>
FOVEAL_INLINE void store_row(const Params& params, const Accumulator<kConfig.v_dim>& o, int half,
                             float factor, i64 origin, bool exists) {
  const Array& out = params.problem.out;
  constexpr int kChunks = kConfig.v_dim / 8;
  if constexpr (kConfig.vector_stores) {
    uint4* to = reinterpret_cast<uint4*>(static_cast<u16*>(out.data) + origin) + lane_index() % 4;
#pragma unroll
    for (int chunk = 0; chunk < kChunks; chunk += 4) {
      u32 x[4] = {};
#pragma unroll
      for (int j = 0; j < lesser(4, kChunks - chunk); ++j) {
        const int i = 4 * (chunk + j) + 2 * half;
        x[j] = pack_pair<kConfig.out_dtype>(o.r[i] * factor, o.r[i + 1] * factor);
      }
      transpose_in_row(x);
      if (exists && chunk + lane_index() % 4 < kChunks) to[chunk] = {x[0], x[1], x[2], x[3]};
    }
  } else {
    origin += lane_column() * out.dim;
    const int columns = exists ? params.problem.v_dim - lane_column() : 0;
#pragma unroll
    for (int i = 0; i < o.kSize; ++i) {
      if (half_of(i) != half || column_of(i) >= columns) continue;
      store(out.data, kConfig.out_dtype, origin + column_of(i) * out.dim, o.r[i] * factor);
    }
  }
}

/// `softmax` is finished.
template <Config kConfig>
FOVEAL_INLINE void write_result(const Params& params, const Job& job, int warp,
                                const Accumulator<kConfig.v_dim>& o, const OnlineSoftmax& softmax) {
  const AttentionProblem& p = params.problem;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const Row row = row_of(params, job, warp, half);
    const i32 batch = job.sequence.batch;
    const i32 token = job.sequence.q_base + row.query;
    SoftmaxPart part{softmax.base[half] * (kConfig.natural_scores ? 1.0F : params.natural_scale),
                     softmax.sum[half]};
    float factor = 1;
    if constexpr (kConfig.sinks) {
      const float sink = load(p.sinks, p.sinks.offset(batch, row.head, 0));
      const SoftmaxPart whole = joined(part, single_logit(sink));
      factor = part.weight_in(whole);
      part = whole;
    }
    factor *= part.sum == 0 ? 0.0F : fast_reciprocal(part.sum);
    store_row<kConfig>(params, o, half, factor, p.out.offset(batch, row.head, token), row.exists);
    if (p.lse && row.exists && lane_column() == 0) {
      static_cast<float*>(p.lse.data)[p.lse.offset(batch, row.head, token)] =
          fmaf(fast_log2(part.sum), kLn2, part.maximum);
    }
  }
}

/// This lane's share of one part. Parts lie in register order, so that every access is a full line.
template <Config kConfig>
FOVEAL_INLINE float4* part_of(const Params& params, const Job& job, int warp, int part) {
  const i64 block = i64{job.item.slot(part)} * kConfig.cluster + block_rank<kConfig>();
  return static_cast<float4*>(params.parts) +
         (block * kConfig.warps() + warp) * (kConfig.warp_part_bytes() / 16) + lane_index();
}

/// Writes the result, or stores it as a part of one.
template <Config kConfig>
FOVEAL_INLINE void deliver(const Params& params, const Job& job, int warp, bool is_part,
                           const Accumulator<kConfig.v_dim>& o, const OnlineSoftmax& softmax) {
  if (!is_part) return write_result<kConfig>(params, job, warp, o, softmax);
  if (!row_of(params, job, warp, 0).exists) return;
  float4* to = part_of<kConfig>(params, job, warp, job.item.part);
  __stcg(to, {softmax.base[0], softmax.base[1], softmax.sum[0], softmax.sum[1]});
#pragma unroll
  for (int i = 0; i < o.kSize; i += 4) {
    __stcg(to + 32 + 8 * i, {o.r[i], o.r[i + 1], o.r[i + 2], o.r[i + 3]});
  }
}

/// Counts this warp's part in. If it is the last, merges them all in order and writes the result.
template <Config kConfig>
FOVEAL_INLINE void merge_if_last(const Params& params, const Job& job, int warp) {
  const int parts = job.item.parts;
  __syncwarp();
  const bool last = lane_index() == 0 && merge_counter<kConfig>(params, job.item, warp).arrive(parts);
  __syncwarp();
  if (!__any_sync(kFullWarp, last)) return;

  OnlineSoftmax softmax;
  softmax.reset();
  Accumulator<kConfig.v_dim> o = {};
  const int stored = row_of(params, job, warp, 0).exists ? parts : 0;
#pragma unroll(kConfig.v_dim <= 64 ? 2 : 1)
  for (int part = 0; part < stored; ++part) {
    const float4* from = part_of<kConfig>(params, job, warp, part);
    const float4 state = __ldcg(from);
    float kept[2];
    float added[2];
    softmax.absorb({{state.x, state.y}, {state.z, state.w}}, params.unit, kept, added);
#pragma unroll
    for (int i = 0; i < o.kSize; i += 4) {
      const float4 v = __ldcg(from + 32 + 8 * i);
      o.r[i] = fmaf(v.x, added[0], o.r[i] * kept[0]);
      o.r[i + 1] = fmaf(v.y, added[0], o.r[i + 1] * kept[0]);
      o.r[i + 2] = fmaf(v.z, added[1], o.r[i + 2] * kept[1]);
      o.r[i + 3] = fmaf(v.w, added[1], o.r[i + 3] * kept[1]);
    }
  }
  write_result<kConfig>(params, job, warp, o, softmax);
}

}  // namespace foveal::cuda::prefill
