// The warps that load K, V and the mask, each into its own ring.
#pragma once

#include "cuda/device/kernels/hopper_attention/rings.h"

namespace foveal::cuda::prefill {

template <Config kConfig, class Load>
FOVEAL_INLINE void for_each_job(const Rings<kConfig>& rings, Load load) {
  for (auto jobs = rings.jobs();; release(jobs)) {
    jobs.wait_filled();
    const Job& job = rings.job(jobs.stage);
    const int steps = warp_uniform(job.steps);
    if (steps < 0) return;
    load(job, steps);
  }
}

template <bool kTransposed>
FOVEAL_INLINE Coordinates key_box(const Params& params, const Job& job, int key) {
  const i32 batch = params.problem.cu_seqlens_k ? 0 : job.sequence.batch;
  key += job.sequence.kv_base;
  if constexpr (kTransposed) return {key, 0, job.kv_head, batch};
  return {0, key, job.kv_head, batch};
}

/// Before the first load, brings the first steps to L2 while the last kernel still runs. L2 is
/// coherent, so nothing stale can come of that.
template <Config kConfig, bool kTransposed, class Tile>
FOVEAL_INLINE void await_memory(const Params& params, const TensorMap& map, const Job& job,
                                Tile tile, bool& awaited) {
  if (awaited) return;
  if (!kConfig.indirect && lane_index() < lesser(job.steps, kConfig.kv_stages)) {
    const int key = job.top_key - lane_index() * kConfig.keys +
                    block_rank<kConfig>() * (kConfig.keys / kConfig.cluster);
    tile.prefetch(map, key_box<kTransposed>(params, job, key));
  }
  wait_for_earlier_kernels();
  awaited = true;
}

/// Loads one step of K or V, a box to a lane. A box with no valid key, or with a bad table entry,
/// is read from out of bounds, as zeros. Returns whether there was a bad entry.
template <Config kConfig, class Tile>
FOVEAL_INLINE bool gather(const Params& params, const TensorMap& map, const Job& job, int key,
                          Tile tile, Barrier done) {
  bool bad = false;
#pragma unroll 1
  for (int row = lane_index() * params.box_keys; row < kConfig.keys; row += 32 * params.box_keys) {
    KeySlot slot;
    if (key + row + params.box_keys > job.sequence.keys.begin && key + row < job.sequence.keys.end) {
      slot = slot_of(params.problem, job.sequence, key + row, params.page_size);
      bad |= slot.row < 0;
    }
    tile.load(map, {0, slot.slot, job.kv_head, slot.row}, done, Eviction::normal, row);
  }
  return __any_sync(kFullWarp, bad);
}

/// Fills one stage of K or V, and arrives on `done`.
template <Config kConfig, bool kTransposed, class Tile>
FOVEAL_INLINE void load_step(const Params& params, const TensorMap& map, const Job& job, int key,
                             Tile tile, Barrier done, bool* has_holes = nullptr) {
  if constexpr (kConfig.indirect) {
    const bool bad = gather<kConfig>(params, map, job, key, tile, done);
    if (elect_one()) {
      if (has_holes != nullptr) *has_holes = bad;
      done.arrive_expecting(Tile::kBytes);
    }
  } else if (elect_one()) {
    done.arrive_expecting(Tile::kBytes);
    if constexpr (kConfig.cluster > 1) {
      const int row = block_rank<kConfig>() * (kConfig.keys / kConfig.cluster);
      tile.multicast(map, key_box<false>(params, job, key + row), done, (1U << kConfig.cluster) - 1,
                     Eviction::normal, row);
    } else {
      tile.load(map, key_box<kTransposed>(params, job, key), done);
    }
  }
}

template <Config kConfig>
FOVEAL_INLINE void load_keys(const Params& params, const Rings<kConfig>& rings) {
  constexpr int kNotice = 2;  // Steps: time for the dispatcher to draw and post the next job.
  auto ring = rings.keys();
  bool awaited = false;
  for_each_job(rings, [&](const Job& job, int steps) {
    await_memory<kConfig, kConfig.k_transposed>(params, params.k, job, rings.k(0), awaited);
    const int notice_step = params.dealt_on_demand != 0 ? greater(steps - kNotice, 0) : -1;
#pragma unroll 1
    for (int step = 0;; ++step, ring.advance()) {
      if (step == notice_step && elect_one()) rings.job_wanted().arrive();
      if (step == steps) break;
      ring.wait_emptied();
      load_step<kConfig, kConfig.k_transposed>(params, params.k, job,
                                               job.top_key - step * kConfig.keys, rings.k(ring.stage),
                                               ring.filled(), &rings.has_holes(ring.stage));
    }
  });
}

/// A weight of zero does not hide a NaN, so the values of keys outside `valid` become zeros.
template <Config kConfig, class Tile>
FOVEAL_INLINE void clear_outside(const Rings<kConfig>& rings, Tile tile, Range valid) {
  if constexpr (kConfig.v_transposed) {
#pragma unroll 1
    for (int key = lane_index(); key < kConfig.keys; key += 32) {
      if (valid.contains(key)) continue;
#pragma unroll 4
      for (int row = 0; row < kConfig.v_dim; ++row) {
        const u32 chunk = tile.row_address(key / 64, 0) + swizzled(row, key % 64 / 8);
        rings.template at<u16>(chunk + key % 8 * 2) = 0;
      }
    }
  } else {
#pragma unroll 2
    for (int key = lane_index() / 8; key < kConfig.keys; key += 4) {
      if (valid.contains(key)) continue;
#pragma unroll
      for (int panel = 0; panel < Tile::kPanels; ++panel) {
        rings.template at<uint4>(tile.row_address(panel, key) + lane_index() % 8 * 16) = {};
      }
    }
  }
  fence_async_proxy();
  __syncwarp();
}

template <Config kConfig>
FOVEAL_INLINE void load_values(const Params& params, const Rings<kConfig>& rings) {
  auto ring = rings.values();
  bool awaited = false;
  u32 edge_parity = 0;
  for_each_job(rings, [&](const Job& job, int steps) {
    await_memory<kConfig, kConfig.v_transposed>(params, params.v, job, rings.v(0), awaited);
#pragma unroll 1
    for (int key = job.top_key; steps > 0; --steps, key -= kConfig.keys, ring.advance()) {
      const Range valid{job.sequence.keys.begin - key, job.sequence.keys.end - key};
      const bool edge = kConfig.ragged && (valid.begin > 0 || valid.end < kConfig.keys);
      ring.wait_emptied();
      load_step<kConfig, kConfig.v_transposed>(params, params.v, job, key, rings.v(ring.stage),
                                               edge ? rings.edge_loaded() : ring.filled());
      if (!edge) continue;
      rings.edge_loaded().wait(edge_parity);
      edge_parity ^= 1U;
      clear_outside(rings, rings.v(ring.stage), valid);
      if (elect_one()) ring.filled().arrive();
    }
  });
}

/// Along an axis on which the mask is broadcast, its box has one row.
template <Config kConfig>
FOVEAL_INLINE void load_mask(const Params& params, const Rings<kConfig>& rings) {
  const Array& mask = params.problem.mask;
  const int rows =
      (mask.head != 0 ? params.pack.value : 1) * (mask.seq != 0 ? params.warpgroup_queries : 1);
  const u32 bytes = kConfig.warpgroups * kConfig.mask_shape().panels() * rows * TileShape::kRowBytes;
  auto ring = rings.masks();
  wait_for_earlier_kernels();
  for_each_job(rings, [&](const Job& job, int steps) {
#pragma unroll 1
    for (int key = job.top_key; steps > 0; --steps, key -= kConfig.keys, ring.advance()) {
      ring.wait_emptied();
      if (!elect_one()) continue;
      ring.filled().arrive_expecting(bytes);
#pragma unroll 1
      for (int group = 0; group < kConfig.warpgroups; ++group) {
        const int query = job.queries.begin + group * params.warpgroup_queries;
        const Coordinates box{key, mask.head != 0 ? job.head : 0, mask.seq != 0 ? query : 0,
                              mask.batch != 0 ? job.sequence.batch : 0};
        rings.mask(group, ring.stage).load(params.mask, box, ring.filled());
      }
    }
  });
}

}  // namespace foveal::cuda::prefill
