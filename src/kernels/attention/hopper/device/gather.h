// Caches that TMA cannot load as wgmma needs them: small pages, beams, and 8 bits under 16-bit
// queries. The loader copies them key by key, and one warp each for K and V passes them on.
#pragma once

#include "kernels/attention/hopper/device/rings.h"
#include "tile/sm80/ptx/async_copy.h"
#include "tile/sm80/ptx/widen.h"

namespace foveal::cuda::prefill {

/// Copies a step's keys. Eight lanes share a row, and one of them has looked it up.
template <Config kConfig>
class Gather {
 public:
  FOVEAL_INLINE Gather(const KeyTable<kConfig>& table, const Job& job, StepNote& step)
      : head_(job.kv_head) {
    const Range seen = job.keys;
    bool has_holes = false;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int key = step.key + own_key(i);
      slots_[i] = table.find(key, seen.contains(key));
      has_holes |= seen.contains(key) & (slots_[i].row < 0);
    }
    step.has_holes = kConfig.paged && __any_sync(kFullWarp, has_holes);
  }

  /// Keys that the job does not see become zeros.
  template <int kChannels, class Tile>
  FOVEAL_INLINE void copy_rows(const Array& array, int shift, Tile tile) const {
    constexpr int kPerChunk = 16 / bytes_of(kConfig.kv_dtype);
    constexpr u32 kAbsent = ~0U;
    const auto runs = [&](i64 stride) { return static_cast<u32>(stride >> shift); };
    const u32 run_bytes = bytes_of(kConfig.kv_dtype) << shift;
    const int chunk = lane_index() % 8;
    // Shuffled, so that ptxas keeps it whole, and finds each row with one instruction.
    const u64 from =
        __shfl_sync(kFullWarp, reinterpret_cast<u64>(array.data) + 16 * chunk, lane_index());
    const u32 to = tile.chunk_address(lane_index() / 8, chunk);
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const KeySlot key = slots_[i];
      const u32 own =
          (key.row * runs(array.batch) + head_ * runs(array.head) + key.slot * runs(array.seq)) |
          (key.row < 0 ? kAbsent : 0);
#pragma unroll
      for (int lane = 0; lane < 8; ++lane) {
        const u32 row = __shfl_sync(kFullWarp, own, lane, 8);
        const auto* source = reinterpret_cast<const uint4*>(from + u64{row} * run_bytes);
        const u32 place = (to ^ (lane % 2 * 64)) + (32 * i + 4 * lane) * TileShape::kRowBytes;
#pragma unroll
        for (int panel = 0; panel < Tile::kPanels; ++panel) {
          const int left = kChannels / kPerChunk - 8 * panel;
          copy_async_or_zero(place + panel * Tile::kPanelBytes, source + 8 * panel,
                             row != kAbsent && (left >= 8 || chunk < left));
        }
      }
    }
  }

  FOVEAL_INLINE void copy_scales(const Array& scales, float* to) const {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const KeySlot key = slots_[i];
      if (scales) {
        copy_async<4>(
            address_in_shared(to + own_key(i)),
            static_cast<const float*>(scales.data) + scales.offset(key.row, head_, key.slot),
            key.row < 0 ? 0 : 4);
      } else {
        to[own_key(i)] = 1.0F;
      }
    }
  }

 private:
  static constexpr int kEach = ceil_div(kConfig.keys, 32);

  FOVEAL_INLINE static int own_key(int i) {
    return 32 * i + lane_index() % 8 * 4 + lane_index() / 8;
  }

  int head_;
  KeySlot slots_[kEach];
};

/// Ends a gathered stage's phase once the warp's copies and stores are all in.
FOVEAL_INLINE void arrive_after_gather(Barrier done) {
  arrive_after_copies(done.address);
  __syncwarp();
  if (elect_one()) done.arrive();
}

/// Eight stored values as the queries' type. Without a scale that is exact.
template <Config kConfig>
FOVEAL_INLINE uint4 widened(u32 low, u32 high, float scale) {
  const WidePairs a = widen<kConfig.kv_dtype>(low);
  const WidePairs b = widen<kConfig.kv_dtype>(high);
  u32 pairs[4] = {a.first, a.second, b.first, b.second};
  if constexpr (kConfig.token_scales || kConfig.dtype != Scalar::f16) {
#pragma unroll
    for (u32& pair : pairs) {
      float2 values = unpack_pair<Scalar::f16>(pair);
      if constexpr (kConfig.token_scales) values = {values.x * scale, values.y * scale};
      pair = pack_pair<kConfig.dtype>(values.x, values.y);
    }
  }
  return {pairs[0], pairs[1], pairs[2], pairs[3]};
}

/// A lane widens whole rows, so it needs one scale at a time.
template <Config kConfig, int kChannels, class From, class To>
FOVEAL_INLINE void widen_rows(const Rings<kConfig>& rings, From from, const float* scales,
                              float unit, To to) {
  const float inverse_unit = kConfig.step_units() ? fast_reciprocal(unit) : 1.0F;
#pragma unroll 1
  for (int key = lane_index(); key < kConfig.keys; key += 32) {
    const float scale = kConfig.token_scales ? scales[key] * inverse_unit : 1.0F;
    const u32 source = from.chunk_address(key, 0);
    const u32 target = to.chunk_address(key, 0);
    const auto chunk = [&](u32 row, int panel_bytes, int i) -> uint4& {
      return rings.template at<uint4>((row ^ (i % 8 * 16)) + i / 8 * panel_bytes);
    };
    uint4 next = chunk(source, From::kPanelBytes, 0);
#pragma unroll
    for (int i = 0; i < kChannels / 16; ++i) {
      const uint4 bytes = next;
      if (i + 1 < kChannels / 16) next = chunk(source, From::kPanelBytes, i + 1);
      chunk(target, To::kPanelBytes, 2 * i) = widened<kConfig>(bytes.x, bytes.y, scale);
      chunk(target, To::kPanelBytes, 2 * i + 1) = widened<kConfig>(bytes.z, bytes.w, scale);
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
  return widening_unit(peak);
}

/// Hands gathered keys, or values, to the warpgroups. wgmma sees them only after this fence.
template <Config kConfig, bool kKeys>
FOVEAL_INLINE void pass_gathered(const Rings<kConfig>& rings) {
  auto loaded = kKeys ? rings.loaded_keys() : rings.loaded_values();
  for_each_job(rings, [&](const Job& /*job*/, int steps) {
    float unit = 0;
#pragma unroll 1
    for (; steps > 0; --steps, loaded.advance()) {
      const u32 stage = loaded.stage;
      const auto ready = loaded.on(kKeys ? rings.keys() : rings.values());
      loaded.wait_filled();
      if constexpr (kConfig.widens()) {
        ready.wait_emptied();
        if constexpr (kKeys) {
          unit = unit_for<kConfig>(rings.k_scales(stage));
          widen_rows<kConfig, kConfig.head_dim>(rings, rings.loaded_k(stage), rings.k_scales(stage),
                                                unit, rings.k(stage));
        } else {
          // It only rises, since the sum so far must be brought to it.
          unit = fmaxf(unit, unit_for<kConfig>(rings.v_scales(stage)));
          widen_rows<kConfig, kConfig.v_dim>(rings, rings.loaded_v(stage), rings.v_scales(stage),
                                             unit, rings.v(stage));
        }
      }
      fence_async_proxy();
      __syncwarp();
      if (elect_one()) {
        if constexpr (kKeys && kConfig.widens()) rings.note(stage) = rings.loaded_note(stage);
        if constexpr (kConfig.step_units()) {
          (kKeys ? rings.note(stage).key_unit : rings.value_unit(stage)) = unit;
        }
        ready.filled().arrive();
        if constexpr (kConfig.widens()) loaded.emptied().arrive();
      }
    }
  });
}

}  // namespace foveal::cuda::prefill
