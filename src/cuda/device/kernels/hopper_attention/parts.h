// Partial results of a computing warp's 16 rows: stored, and merged.
#pragma once

#include "cuda/device/kernels/hopper_attention/job.h"
#include "cuda/device/tile/softmax.h"

namespace foveal::cuda::prefill {

/// A warp's part in memory. It lies in register order, so that every access is a full line.
template <Config kConfig>
class Part {
 public:
  using Values = Accumulator<kConfig.v_dim>;

  FOVEAL_INLINE Part(void* parts, i64 index)
      : lane_(static_cast<float4*>(parts) + index * (kConfig.warp_part_bytes() / 16) +
              lane_index()) {}

  FOVEAL_INLINE void store(const Values& o, const OnlineSoftmax& softmax) const {
    lane_[0] = {softmax.base[0], softmax.base[1], softmax.sum[0], softmax.sum[1]};
#pragma unroll
    for (int i = 0; i < o.kSize; i += 4) {
      lane_[32 + 8 * i] = {o.r[i], o.r[i + 1], o.r[i + 2], o.r[i + 3]};
    }
  }

  FOVEAL_INLINE void add_to(Values& o, OnlineSoftmax& softmax, float unit) const {
    const float4 state = lane_[0];
    float kept[2];
    float added[2];
    softmax.absorb({{state.x, state.y}, {state.z, state.w}}, unit, kept, added);
#pragma unroll
    for (int i = 0; i < o.kSize; i += 4) {
      const float4 v = lane_[32 + 8 * i];
      o.r[i] = fmaf(v.x, added[0], o.r[i] * kept[0]);
      o.r[i + 1] = fmaf(v.y, added[0], o.r[i + 1] * kept[0]);
      o.r[i + 2] = fmaf(v.z, added[1], o.r[i + 2] * kept[1]);
      o.r[i + 3] = fmaf(v.w, added[1], o.r[i + 3] * kept[1]);
    }
  }

 private:
  float4* lane_;
};

FOVEAL_INLINE bool has_rows(const Params& params, const Job& job, int warp) {
  return __any_sync(kFullWarp, row_of(params, job, warp, 0).exists);
}

template <Config kConfig>
FOVEAL_INLINE Part<kConfig> part_of(const Params& params, const Job& job, int warp, int part) {
  return {params.parts, i64{job.item.slot(part)} * kConfig.row_warps() + warp};
}

template <Config kConfig>
FOVEAL_INLINE void store_part(const Params& params, const Job& job, int warp,
                              const Accumulator<kConfig.v_dim>& o, const OnlineSoftmax& softmax) {
  if (!has_rows(params, job, warp)) return;
  part_of<kConfig>(params, job, warp, job.item.part).store(o, softmax);
}

/// Counts this warp's stored part in, and says whether all the others are in already.
template <Config kConfig>
FOVEAL_INLINE bool arrives_last(const Params& params, const Job& job, int warp) {
  __syncwarp();
  const bool last =
      lane_index() == 0 && merge_counter<kConfig>(params, job.item, warp).arrive(job.item.parts);
  __syncwarp();
  return __any_sync(kFullWarp, last);
}

/// Adds a tile's parts, in order, to `o`, which is zero.
template <Config kConfig>
FOVEAL_INLINE void merge_parts(const Params& params, const Job& job, int warp,
                               Accumulator<kConfig.v_dim>& o, OnlineSoftmax& softmax, float unit) {
  // Each round waits for L2 once, so it reads as many parts as the registers hold.
  constexpr int kAtOnce =
      clamped((kConfig.consumer_registers() - 32) / (kConfig.v_dim / 2 + 4) - 1, 1, 4);
  const int parts = warp_uniform(has_rows(params, job, warp) ? job.item.parts : 0);
  softmax.reset();
#pragma unroll kAtOnce
  for (int part = 0; part < parts; ++part) {
    part_of<kConfig>(params, job, warp, part).add_to(o, softmax, unit);
  }
}

}  // namespace foveal::cuda::prefill
