// The two warps that widen an 8-bit cache for 16-bit queries. A lane takes whole rows, so it needs
// one scale at a time, and each warp takes every other 16-byte chunk of them.
#pragma once

#include "kernels/attention/hopper/device/values.h"
#include "tile/sm80/ptx/widen.h"

namespace foveal::cuda::prefill {

/// Eight stored values. Without a scale that is exact.
template <Config kConfig, Scalar kTo>
FOVEAL_INLINE uint4 widened(u32 low, u32 high, float scale) {
  constexpr Scalar kFrom = kConfig.kv_dtype;
  if constexpr (kConfig.token_scales) return widen_scaled<kFrom, kTo>(low, high, scale);
  const WidePairs a = kTo == Scalar::bf16 ? widen_to_bf16<kFrom>(low) : widen<kFrom>(low);
  const WidePairs b = kTo == Scalar::bf16 ? widen_to_bf16<kFrom>(high) : widen<kFrom>(high);
  return {a.first, a.second, b.first, b.second};
}

template <Config kConfig, class From, class To>
FOVEAL_INLINE void widen_rows(const Rings<kConfig>& rings, From from, const float* scales,
                              float unit, To to, int warp) {
  constexpr int kChunks = From::kShape.columns() / 16;
  const float inverse_unit = kConfig.step_units() ? fast_reciprocal(unit) : 1.0F;
#pragma unroll 1
  for (int key = lane_index(); key < kConfig.keys; key += 32) {
    const float scale = kConfig.token_scales ? scales[key] * inverse_unit : 1.0F;
    // Or the compiler keeps every chunk's address from step to step, and spills.
    const u32 source = pinned(from.chunk_address(key, warp));
    const u32 target = pinned(to.chunk_address(key, 2 * warp));
    const auto chunk = [&](u32 row, int panel_bytes, int i) -> uint4& {
      return rings.template at<uint4>((row ^ (i % 8 * 16)) + i / 8 * panel_bytes);
    };
    // wgmma keeps shared memory busy, so a load takes long. As many go together as registers allow.
    constexpr int kTogether = 4;
#pragma unroll
    for (int first = 0; first < kChunks; first += 2 * kTogether) {
      uint4 bytes[kTogether];
#pragma unroll
      for (int n = 0; n < kTogether; ++n) {
        if (first + 2 * n < kChunks) bytes[n] = chunk(source, From::kPanelBytes, first + 2 * n);
      }
#pragma unroll
      for (int n = 0; n < kTogether; ++n) {
        const int i = first + 2 * n;
        if (i >= kChunks || (i + 1 == kChunks && warp == 1)) break;
        constexpr Scalar kTo = To::kShape.dtype;
        chunk(target, To::kPanelBytes, 2 * i) =
            widened<kConfig, kTo>(bytes[n].x, bytes[n].y, scale);
        chunk(target, To::kPanelBytes, 2 * i + 1) =
            widened<kConfig, kTo>(bytes[n].z, bytes[n].w, scale);
      }
    }
  }
}

template <Config kConfig>
FOVEAL_INLINE float unit_for(const float* scales) {
  if constexpr (!kConfig.step_units()) return 1;
  float peak = 0;
#pragma unroll
  for (int key = 0; key < kConfig.keys; key += 32) {
    peak = fmaxf(peak, fabsf(scales[key + lane_index()]));
  }
  return widening_unit<kConfig.kv_dtype>(peak);
}

template <Config kConfig>
FOVEAL_INLINE void widen_steps(const Rings<kConfig>& rings, int warp) {
  auto place = rings.keys();
  /// One lane of one warp calls `annotate`.
  const auto pass = [&](auto loaded, auto ready, auto widen, auto annotate) {
    place.on(loaded).wait_filled();
    place.on(ready).wait_emptied();
    widen(place.stage);
    fence_async_proxy();
    __syncwarp();
    if (elect_one()) {
      if (warp == 0) annotate(place.stage);
      place.on(ready).filled().arrive();
      place.on(loaded).emptied().arrive();
    }
  };
  for_each_job(rings, [&](const Job& /*job*/, int steps) {
    float key_unit = 1;
    float value_unit = 0;  // It only rises, since the sum so far must be brought to it.
    const auto widen_keys = [&](u32 stage) {
      key_unit = unit_for<kConfig>(rings.k_scales(stage));
      widen_rows(rings, rings.loaded_k(stage), rings.k_scales(stage), key_unit, rings.k(stage),
                 warp);
    };
    const auto widen_values = [&](u32 stage) {
      clear_invalid_values(rings, stage, warp);
      value_unit = fmaxf(value_unit, unit_for<kConfig>(rings.v_scales(stage)));
      widen_rows(rings, rings.loaded_v(stage), rings.v_scales(stage), value_unit, rings.v(stage),
                 warp);
    };
#pragma unroll 1
    for (; steps > 0; --steps, place.advance()) {
      pass(rings.loaded_keys(), rings.keys(), widen_keys, [&](u32 stage) {
        if constexpr (kConfig.skips_steps || kConfig.paged)
          rings.note(stage) = rings.loaded_note(stage);
        if constexpr (kConfig.step_units()) rings.note(stage).key_unit = key_unit;
      });
      pass(rings.loaded_values(), rings.values(), widen_values, [&](u32 stage) {
        if constexpr (kConfig.step_units()) rings.value_unit(stage) = value_unit;
      });
    }
  });
}

}  // namespace foveal::cuda::prefill
