// Copies a cache's keys and values into plain 16-bit arrays. A warp takes one key.
#pragma once

#include "kernels/cache_copy/cuda/config.h"
#include "tile/sm80/fragment.h"
#include "tile/sm80/ptx/widen.h"
#include "tile/sm90/ptx/cluster.h"

namespace foveal::cuda {

/// All the heads of one key, or zeros if it has no row.
template <CacheCopyConfig kConfig>
FOVEAL_INLINE void copy_heads(const Array& cache, const Array& scales, KeySlot at, i32 heads,
                              const Divisor& chunks, uint4* to) {
  constexpr int kAtOnce = 4;
  const int count = heads * chunks.value;
  for (int first = lane_index(); first < count; first += 32 * kAtOnce) {
    uint4 stored[kAtOnce] = {};
    float scale[kAtOnce] = {};
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int chunk = first + 32 * i;
      if (chunk >= count || at.row < 0) continue;
      const i32 head = chunks.quotient(chunk);
      const char* const from = static_cast<const char*>(cache.data) +
                               (cache.offset(at.row, head, at.slot) + 8 * chunks.remainder(chunk)) *
                                   bytes_of(kConfig.from);
      if constexpr (kConfig.from == kConfig.to) {
        stored[i] = __ldcs(reinterpret_cast<const uint4*>(from));
      } else {
        const uint2 bytes = __ldcs(reinterpret_cast<const uint2*>(from));
        stored[i] = {bytes.x, bytes.y};
        scale[i] = kConfig.token_scales != 0 && scales
                       ? read_element<float>(scales.data, scales.offset(at.row, head, at.slot))
                       : 1.0F;
      }
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if constexpr (kConfig.from != kConfig.to) {
        stored[i] = widen_scaled<kConfig.from, kConfig.to>(stored[i].x, stored[i].y, scale[i]);
      }
      if (first + 32 * i < count) to[first + 32 * i] = stored[i];
    }
  }
}

template <CacheCopyConfig kConfig>
FOVEAL_INLINE void copy_cache(const CacheCopyParams& params) {
  const AttentionProblem& p = params.problem;
  wait_for_earlier_kernels();
  admit_next_kernel();
  const i32 index = blockIdx.x * kConfig.kWarps + threadIdx.x / 32;
  const i32 batch = params.keys.quotient(index);
  const i32 key = params.keys.remainder(index);
  if (batch >= p.batch) return;
  const Sequence s = sequence_of(p, batch);
  const Range seen = keys_in_reach(p, s, 0, s.q_len - 1);
  if (s.q_len == 0 || key < seen.begin - kConfig.kMargin || key >= seen.end + kConfig.kMargin)
    return;
  const KeySlot at = seen.contains(key) ? slot_of(p, s, key, params.page_size) : KeySlot{};
  const auto row_of = [&](const Array& copy) {
    return reinterpret_cast<uint4*>(static_cast<u16*>(copy.data) + copy.offset(batch, 0, key));
  };
  copy_heads<kConfig>(p.k, p.k_scale, at, p.kv_heads, params.k_chunks, row_of(params.k));
  copy_heads<kConfig>(p.v, p.v_scale, at, p.kv_heads, params.v_chunks, row_of(params.v));
}

}  // namespace foveal::cuda
