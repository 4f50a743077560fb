// The prefill kernel's shared memory and barriers.
#pragma once

#include "kernels/attention/hopper/device/job.h"
#include "tile/sm90/pipeline.h"
#include "tile/sm90/warp_rows.h"

extern __shared__ __align__(1024) unsigned char prefill_memory[];

namespace foveal::cuda::prefill {

template <Config kConfig>
class Rings {
 public:
  using JobRing = Pipeline<Config::kJobSlots>;
  using QueryRing = Pipeline<kConfig.q_stages>;
  using KeyRing = Pipeline<kConfig.kv_stages>;
  using MaskRing = Pipeline<greater(kConfig.mask_stages, 1)>;

  /// Whether V passes through values.h on its way from the loader to the warpgroups.
  static constexpr bool kPreparesValues =
      (kConfig.ragged || kConfig.is_e4m3()) && !kConfig.gathered && !kConfig.widens();
  /// Whether both K and V pass through other warps, in gather.h or widen.h.
  static constexpr bool kPassesBoth = kConfig.gathered || kConfig.widens();

  FOVEAL_INLINE Rings() : base_(address_in_shared(prefill_memory)) {}

  FOVEAL_INLINE void init() const {
    constexpr int kWarps = 4 * kConfig.warpgroups();
    jobs().init(1, kWarps + (kPreparesValues || kPassesBoth ? 3 : 1));
#pragma unroll
    for (int group = 0; group < kConfig.row_groups; ++group) {
      queries(group).init(1, 4 * kConfig.key_groups);
    }
    keys().init(kConfig.widens() ? 2 : 1, kWarps);
    values().init(kPreparesValues || kConfig.widens() ? 2 : 1, kWarps);
    if constexpr (kPreparesValues) loaded_values().init(1, 2);
    if constexpr (kPassesBoth) {
      loaded_keys().init(kConfig.gathered ? kArrivalsOfCopies : 1, 2);
      loaded_values().init(kConfig.gathered ? kArrivalsOfCopies : 1, 2);
    }
    if constexpr (kConfig.mask_stages > 0) masks().init(1, kWarps);
    if constexpr (kConfig.key_groups > 1) handovers().init(4, 4);
    job_wanted().init(1);
    fence_barrier_init();
  }

  /// No load writes the channels that pad a key to a whole instruction. All threads call this.
  FOVEAL_INLINE void clear_key_padding() const {
    if constexpr (kConfig.k_dim < kConfig.head_dim) {
      constexpr int kChunk = kConfig.loaded_k_shape().used_row_bytes() / 16;
      for (u32 i = threadIdx.x; i < kConfig.kv_stages * kConfig.keys; i += kConfig.threads()) {
        at<uint4>(k(i / kConfig.keys).chunk_address(i % kConfig.keys, kChunk)) = {};
      }
      fence_async_proxy();
    }
  }

  FOVEAL_INLINE JobRing jobs() const { return {address_in_shared(control().jobs)}; }
  FOVEAL_INLINE QueryRing queries(int row_group) const {
    return {address_in_shared(control().queries) + row_group * QueryRing::kBytes};
  }
  FOVEAL_INLINE KeyRing keys() const { return {address_in_shared(control().keys)}; }
  FOVEAL_INLINE KeyRing values() const { return {address_in_shared(control().values)}; }
  FOVEAL_INLINE KeyRing loaded_keys() const {
    return kPassesBoth ? KeyRing{address_in_shared(control().loaded_keys)} : keys();
  }
  FOVEAL_INLINE KeyRing loaded_values() const {
    return kPreparesValues || kPassesBoth ? KeyRing{address_in_shared(control().loaded_values)}
                                          : values();
  }
  FOVEAL_INLINE MaskRing masks() const { return {address_in_shared(control().masks)}; }
  FOVEAL_INLINE Pipeline<1> handovers() const { return {address_in_shared(control().handovers)}; }
  /// The present job is nearly loaded: time to draw the next.
  FOVEAL_INLINE Barrier job_wanted() const { return {address_in_shared(control().job_wanted)}; }

  FOVEAL_INLINE static NamedBarrier<256> turn(int group) { return {static_cast<u32>(1 + group)}; }
  /// The first queries go ahead of the first keys, which would fill the queue for a long time.
  FOVEAL_INLINE static NamedBarrier<64> first_queries_sent() {
    return {1 + Config::kMostRowGroups};
  }

  FOVEAL_INLINE Job& job(u32 stage) const { return control().job[stage]; }
  FOVEAL_INLINE StepNote& note(u32 stage) const { return control().note[stage]; }
  FOVEAL_INLINE StepNote& loaded_note(u32 stage) const {
    return kConfig.widens() ? control().loaded_note[stage] : note(stage);
  }
  FOVEAL_INLINE static float* k_scales(u32 stage) {
    return reinterpret_cast<float*>(prefill_memory + kConfig.scales_offset()) +
           2 * stage * kConfig.keys;
  }
  FOVEAL_INLINE static float* v_scales(u32 stage) { return k_scales(stage) + kConfig.keys; }
  /// That of a widened stage of V.
  FOVEAL_INLINE float& value_unit(u32 stage) const { return control().value_unit[stage]; }
  /// Which keys of a loaded stage of V are the sequence's.
  FOVEAL_INLINE Range& valid_values(u32 stage) const { return control().valid_values[stage]; }

  FOVEAL_INLINE auto q(int row_group, u32 stage) const {
    const u32 slot = stage * kConfig.row_groups + row_group;
    return SharedTile<kConfig.q_shape()>{base_ + slot * kConfig.q_slot_bytes()};
  }
  /// What a result passes through. `q_stage` held its job's queries.
  FOVEAL_INLINE auto staging(int row_group, u32 q_stage) const {
    using Tile = SharedTile<kConfig.out_shape()>;
    return kConfig.is_e4m3() ? Tile{base_ + kConfig.staging_offset()}[row_group]
                             : Tile{q(row_group, q_stage).address};
  }
  FOVEAL_INLINE auto k(u32 stage) const {
    return SharedTile<kConfig.k_shape()>{base_ + kConfig.k_offset()}[stage];
  }
  FOVEAL_INLINE auto loaded_k(u32 stage) const {
    return SharedTile<kConfig.loaded_k_shape()>{base_ + kConfig.loaded_k_offset()}[stage];
  }
  FOVEAL_INLINE auto v(u32 stage) const {
    return SharedTile<kConfig.v_shape()>{base_ + kConfig.v_offset()}[stage];
  }
  FOVEAL_INLINE auto loaded_v(u32 stage) const {
    return SharedTile<kConfig.loaded_v_shape()>{base_ + kConfig.loaded_v_offset()}[stage];
  }
  FOVEAL_INLINE auto mask(int row_group, u32 stage) const {
    const SharedTile<kConfig.mask_shape()> first{base_ + kConfig.mask_offset()};
    return first[stage * kConfig.row_groups + row_group];
  }
  FOVEAL_INLINE static void* handover() { return prefill_memory + kConfig.handover_offset(); }

  template <class T>
  FOVEAL_INLINE T& at(u32 address) const {
    return *reinterpret_cast<T*>(prefill_memory + (address - base_));
  }

 private:
  struct Control {
    u8 jobs[JobRing::kBytes];
    u8 queries[kConfig.row_groups * QueryRing::kBytes];
    u8 keys[KeyRing::kBytes];
    u8 values[KeyRing::kBytes];
    u8 loaded_keys[KeyRing::kBytes];
    u8 loaded_values[KeyRing::kBytes];
    u8 masks[MaskRing::kBytes];
    u8 handovers[Pipeline<1>::kBytes];
    u8 job_wanted[Barrier::kBytes];
    Job job[Config::kJobSlots];
    StepNote note[kConfig.kv_stages];
    StepNote loaded_note[kConfig.kv_stages];
    Range valid_values[kConfig.kv_stages];
    float value_unit[kConfig.kv_stages];
  };
  static_assert(sizeof(Control) <= Config::kControlBytes);

  FOVEAL_INLINE static Control& control() {
    return *reinterpret_cast<Control*>(prefill_memory + kConfig.control_offset());
  }

  u32 base_;
};

template <Config kConfig, class Work>
FOVEAL_INLINE void for_each_job(const Rings<kConfig>& rings, Work work) {
  for (auto jobs = rings.jobs();; release(jobs)) {
    jobs.wait_filled();
    const Job& job = rings.job(jobs.stage);
    const int steps = warp_uniform(job.shares[0].steps);
    if (steps < 0) return;
    work(job, steps);
  }
}

}  // namespace foveal::cuda::prefill
