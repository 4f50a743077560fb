// Caches that TMA cannot load: small pages, beams, and those with a scale for each token. They are
// copied key by key.
#pragma once

#include "kernels/attention/hopper/device/rings.h"
#include "tile/sm90/warp_rows.h"

namespace foveal::cuda::prefill {

/// Copies a job's keys, step by step. Eight lanes share a row, and one of them has looked it up.
template <Config kConfig>
class Gather {
 public:
  FOVEAL_INLINE Gather(const Params& params, const Job& job)
      : table_(params.problem, job.sequence, params.page_size), job_(job), head_(job.kv_head) {}

  /// It also starts the lookup for the step below, which mostly comes next.
  FOVEAL_INLINE void enter(StepNote& step) {
    const Range seen = job_.keys;
    if (fetched_key_ != step.key) fetch(step.key, seen);
    bool has_holes = false;
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const int key = step.key + own_key(i);
      slots_[i] = table_.slot_from(entries_[i], key, seen.contains(key));
      has_holes |= seen.contains(key) & (slots_[i].row < 0);
    }
    step.has_holes = kConfig.paged && __any_sync(kFullWarp, has_holes);
    fetch(step.key - kConfig.keys, seen);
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

  FOVEAL_INLINE void fetch(i32 first_key, Range seen) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      entries_[i] = table_.fetch(first_key + own_key(i), seen.contains(first_key + own_key(i)));
    }
    fetched_key_ = first_key;
  }

  KeyTable<kConfig> table_;
  const Job& job_;
  int head_;
  i32 fetched_key_ = kOpen;
  typename KeyTable<kConfig>::Entry entries_[kEach];
  KeySlot slots_[kEach];
};

/// Hands gathered keys and values to the warpgroups. wgmma sees them only after this fence.
template <Config kConfig>
FOVEAL_INLINE void pass_gathered(const Rings<kConfig>& rings) {
  auto place = rings.keys();
  const auto pass = [&](auto loaded, auto ready) {
    place.on(loaded).wait_filled();
    fence_async_proxy();
    __syncwarp();
    if (elect_one()) place.on(ready).filled().arrive();
  };
  for_each_job(rings, [&](const Job& /*job*/, int steps) {
#pragma unroll 1
    for (; steps > 0; --steps, place.advance()) {
      pass(rings.loaded_keys(), rings.keys());
      pass(rings.loaded_values(), rings.values());
    }
  });
}

}  // namespace foveal::cuda::prefill
