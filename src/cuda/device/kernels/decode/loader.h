// The warps that fill the ring of key blocks. Each owns one stage, and looks its next keys up
// before it waits for that stage: table entries are fetched a whole ring ahead, across items too.
#pragma once

#include "cuda/device/kernels/decode/queries.h"
#include "cuda/device/ptx/cluster.h"

namespace foveal::cuda::decoding {

/// A key that the item does not see, or whose table entry is bad, has no row.
template <DecodeConfig kConfig>
FOVEAL_INLINE KeySlot locate(const DecodeParams& params, const DecodeItem& item, i32 key) {
  if (!item.keys.contains(key)) return {};
  if constexpr (!kConfig.indexed) return {item.sequence.batch, key};
  return slot_of(params.problem, item.sequence, key, params.page_size);
}

template <DecodeConfig kConfig>
FOVEAL_INLINE const u8* address_of(const Array& cache, const DecodeItem& item, KeySlot at) {
  return static_cast<const u8*>(cache.data) +
         bytes_of(kConfig.cache) * cache.offset(at.row, item.kv_head, at.slot);
}

/// One step's keys. Lane l knows where key l of each group of 32 lies.
template <DecodeConfig kConfig>
class KeyBlock {
 public:
  FOVEAL_INLINE KeyBlock(const DecodeParams& params, const DecodeItem& item, i32 first_key)
      : params_(params), p_(params.problem), item_(item), first_key_(first_key) {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      if (in_block()) slots_[group] = locate<kConfig>(params, item, first_key + key_of(group));
    }
  }

  /// Keys that have no row become zeros, whatever their slots hold.
  FOVEAL_INLINE void start_copies(const Stage<kConfig>& stage, L2Policy policy) const {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const u32 present = __ballot_sync(kFullWarp, slots_[group].row >= 0);
      if (lane_index() == 0) stage.header().present[group] = present;
      const u8* k = address_of<kConfig>(p_.k, item_, slots_[group]);
      const u8* v = address_of<kConfig>(p_.v, item_, slots_[group]);
#pragma unroll
      for (int first = 0; first < kGroupKeys; first += 32 / kLanesForKey) {
        const int holder = first + lane_index() / kLanesForKey;
        const RowCopy copy{32 * group + holder, holder, (present >> holder & 1U) != 0, policy};
        copy.template start<kConfig.k_rows(), kConfig.head_dim>(stage.keys(), k);
        if constexpr (!kConfig.v_within_k) {
          copy.template start<kConfig.v_rows(), kConfig.v_dim>(stage.values(), v);
        }
      }
    }
  }

  FOVEAL_INLINE void stage_scales(const Stage<kConfig>& stage) const {
    float k_scales[kGroups];
    float v_scales[kGroups];
    read_scales(p_.k_scale, k_scales);
    read_scales(p_.v_scale, v_scales);
    float peak = 0;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      if (!in_block()) continue;
      stage.k_scales()[key_of(group)] = k_scales[group];
      stage.v_scales()[key_of(group)] = v_scales[group];
      peak = fmaxf(peak, fabsf(v_scales[group]));
    }
    const u32 peak_bits = __reduce_max_sync(kFullWarp, bits_of(peak));
    if (lane_index() == 0) stage.header().peak_v_scale = float_of(peak_bits);
  }

  /// As float32, to be added to the scores.
  FOVEAL_INLINE void stage_mask(const Stage<kConfig>& stage) const {
    constexpr int kBatch = lesser(kConfig.mask_rows, 32 / kGroups);  // Loads in flight together.
    const int rows = kConfig.mask_per_head ? item_.rows : params_.pack.quotient(item_.rows);
#pragma unroll 1
    for (int first = 0; first < rows; first += kBatch) {
      float values[kBatch][kGroups];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) read_mask_row(lesser(first + i, rows - 1), values[i]);
#pragma unroll
      for (int i = 0; i < kBatch * kGroups; ++i) {
        const int row = first + i / kGroups;
        if (row >= rows || !in_block()) continue;
        float value = values[i / kGroups][i % kGroups];
        if constexpr (kConfig.mask == Scalar::boolean) value = value != 0 ? 0.0F : -infinity();
        stage.mask()[row * kConfig.mask_pitch() + key_of(i % kGroups)] = value;
      }
    }
  }

 private:
  static constexpr int kGroups = ceil_div(kConfig.keys, 32);
  static constexpr int kGroupKeys = lesser(kConfig.keys, 32);
  /// So that an instruction reads whole 128-byte lines, if rows are that long.
  static constexpr int kLanesForKey = kConfig.k_rows().chunks > 4 ? 8 : 4;

  struct RowCopy {
    int key;
    int holder;  ///< The lane that knows its address.
    bool present;
    L2Policy policy;

    template <ChunkedRows kRows, int kChannels>
    FOVEAL_INLINE void start(u32 to, const u8* held) const {
      constexpr int kStored = kChannels * bytes_of(kConfig.cache) / 16;
      const int lane = lane_index() % kLanesForKey;
      const u64 address = __shfl_sync(kFullWarp, reinterpret_cast<u64>(held), holder);
      const u8* from = reinterpret_cast<const u8*>(address) + 16 * lane;
#pragma unroll
      for (int first = 0; first < kRows.chunks; first += kLanesForKey) {
        if (first + lane >= kRows.chunks) continue;
        copy_async_or_zero(to + kRows.offset(key, first + lane), from + 16 * first,
                           present && first + lane < kStored, policy);
      }
    }
  };

  FOVEAL_INLINE static bool in_block() { return lane_index() < kGroupKeys; }
  FOVEAL_INLINE static int key_of(int group) { return 32 * group + lane_index(); }

  template <Scalar kType>
  FOVEAL_INLINE void read_scales_as(const Array& scales, float (&values)[kGroups]) const {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const KeySlot at = slots_[group];
      const i64 index = at.row < 0 ? 0 : scales.offset(at.row, item_.kv_head, at.slot);
      const float value = load(scales.data, kType, index);
      values[group] = at.row < 0 ? 0.0F : value;
    }
  }

  /// It branches on the type outside the loop, so that the loads are in flight together.
  FOVEAL_INLINE void read_scales(const Array& scales, float (&values)[kGroups]) const {
    if (scales.dtype == Scalar::f32) return read_scales_as<Scalar::f32>(scales, values);
    if (scales.dtype == Scalar::bf16) return read_scales_as<Scalar::bf16>(scales, values);
    if (scales.dtype == Scalar::f16) return read_scales_as<Scalar::f16>(scales, values);
#pragma unroll
    for (float& value : values) value = 1;
  }

  /// A key that the item does not see reads its nearest one's entry, which is not used.
  FOVEAL_INLINE void read_mask_row(int row, float (&values)[kGroups]) const {
    const RowOwner owner = kConfig.mask_per_head ? owner_of(params_, item_, row)
                                                 : RowOwner{item_.first_query + row, item_.head};
    const i64 start = p_.mask.offset(item_.sequence.batch, owner.head, owner.query);
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      const i32 key = clamped(first_key_ + key_of(group), item_.keys.begin, item_.keys.end - 1);
      values[group] = load(p_.mask.data, kConfig.mask, start + key * p_.mask.dim);
    }
  }

  const DecodeParams& params_;
  const AttentionProblem& p_;
  const DecodeItem& item_;
  i32 first_key_;
  KeySlot slots_[kGroups];
};

template <DecodeConfig kConfig>
FOVEAL_INLINE void load_stage(const DecodeParams& params, int index) {
  const L2Policy policy = params.reads_once ? L2Policy::evict_first() : L2Policy::evict_normal();
  Stage<kConfig> stage(index);
  int step = index;  // This warp's next, counted from the current item's first.
  for (ItemSlot<kConfig> slot;; slot.advance()) {
    slot.posted().wait(slot.parity);
    const DecodeItem item = slot.item();
    if (item.rows == 0) break;
    slot.emptied().arrive();
    for (; step < item.work.steps.size(); step += kConfig.stages, stage.parity ^= 1U) {
      const KeyBlock<kConfig> block(params, item, item.first_key + step * kConfig.keys);
      stage.wait_emptied();
      block.start_copies(stage, policy);
      arrive_after_copies(stage.filled().address);
      if constexpr (kConfig.token_scales) block.stage_scales(stage);
      if constexpr (kConfig.mask_rows > 0) block.stage_mask(stage);
      __syncwarp();
      if (lane_index() == 0) stage.filled().arrive();
    }
    step -= item.work.steps.size();
  }
  // This worker's last loads are on their way; the next kernel's can follow them without a gap.
  admit_next_kernel();
  commit_copies();
  wait_for_copies<0>();
}

/// Asks L2 for the first keys while the earlier kernel ends. That kernel may yet change them, or
/// the indices that led to them; nothing that is read here reaches the result.
template <DecodeConfig kConfig>
FOVEAL_INLINE void prefetch_first_keys(const DecodeParams& params) {
  using First = FirstItem<kConfig>;
  First::guessed().sync();
  const DecodeItem& item = First::item();
  const int steps = item.rows > 0 ? lesser(item.work.steps.size(), kConfig.prefetch_steps) : 0;
  const auto prefetch = [&](const Array& cache, KeySlot at, int channels) {
    const u8* row = address_of<kConfig>(cache, item, at);
#pragma unroll
    for (int byte = 0; byte < channels * bytes_of(kConfig.cache); byte += 128) {
      prefetch_to_l2(row + byte);
    }
  };
#pragma unroll 1
  for (int key = threadIdx.x; key < steps * kConfig.keys; key += 32 * kConfig.warps) {
    const KeySlot at = locate<kConfig>(params, item, item.first_key + key);
    if (at.row < 0) continue;
    prefetch(params.problem.k, at, kConfig.head_dim);
    if constexpr (!kConfig.v_within_k) prefetch(params.problem.v, at, kConfig.v_dim);
  }
  __syncwarp();
  if constexpr (kConfig.indexed) First::prefetched().arrive();
}

}  // namespace foveal::cuda::decoding
