// The warps that fill the ring of key blocks. Each owns one stage, and looks its next keys up
// before it waits for that stage: table entries are fetched a whole ring ahead, across items too.
#pragma once

#include "kernels/attention/decode/device/queries.h"
#include "ops/attention/key_list.h"
#include "tile/sm90/ptx/cluster.h"

namespace foveal::cuda::decoding {

/// A key that the item does not see, or whose table entry is bad, has no row.
template <DecodeConfig kConfig>
FOVEAL_INLINE KeySlot locate(const DecodeParams& params, const DecodeItem& item, i32 key) {
  if (!item.keys.contains(key)) return {};
  if constexpr (!kConfig.indexed) return {item.sequence.batch, key};
  if constexpr (kConfig.scores.lists_keys != 0) {
    return listed_slot(params.problem, item.sequence, item.first_query, key, params.page_size);
  }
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
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      present_[group] = __ballot_sync(kFullWarp, slots_[group].row >= 0);
      keys_[group] = address_of<kConfig>(p_.k, item_, slots_[group]);
      values_[group] = address_of<kConfig>(p_.v, item_, slots_[group]);
    }
  }

  /// Keys that have no row become zeros, whatever their slots hold.
  FOVEAL_INLINE void start_copies(const Stage<kConfig>& stage, L2Policy policy) const {
    copy_rows<kConfig.k_rows(), kConfig.head_dim>(stage.keys(), keys_, policy);
    arrive_after_copies(stage.filled().address);
    if constexpr (!kConfig.v_within_k) {
      copy_rows<kConfig.v_rows(), kConfig.v_dim>(stage.values(), values_, policy);
      arrive_after_copies(stage.values_landed().address);
    }
  }

  FOVEAL_INLINE void stage_header(const Stage<kConfig>& stage) const {
    if (lane_index() != 0) return;
    bool whole =
        item_.common_keys.begin <= first_key_ && first_key_ + kConfig.keys <= item_.common_keys.end;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      stage.header().present[group] = present_[group];
      whole &= __popc(present_[group]) == kGroupKeys;
    }
    stage.header().hides_keys = !whole;
  }

  FOVEAL_INLINE void report_bad_entries() const {
    bool bad = false;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      bad |= (slots_[group].row < 0) & item_.keys.contains(first_key_ + key_of(group));
    }
    if (bad && in_block()) report_bad_entry(p_, item_.sequence);
  }

  /// Starts the loads, ahead of the keys' own. Nothing waits for them until stage_scales().
  FOVEAL_INLINE void fetch_scales() {
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      k_scales_[group] = fetch_scale(p_.k_scale, slots_[group]);
      v_scales_[group] = fetch_scale(p_.v_scale, slots_[group]);
    }
  }

  FOVEAL_INLINE void stage_scales(const Stage<kConfig>& stage) const {
    float peak = 0;
#pragma unroll
    for (int group = 0; group < kGroups; ++group) {
      if (!in_block()) continue;
      const float v_scale = scale_of(p_.v_scale.dtype, v_scales_[group]);
      stage.k_scales()[key_of(group)] = scale_of(p_.k_scale.dtype, k_scales_[group]);
      stage.v_scales()[key_of(group)] = v_scale;
      peak = fmaxf(peak, fabsf(v_scale));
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

  template <ChunkedRows kRows, int kChannels>
  FOVEAL_INLINE void copy_rows(u32 to, const u8* const (&rows)[kGroups], L2Policy policy) const {
    constexpr int kStored = kChannels * bytes_of(kConfig.cache) / 16;
    constexpr int kSpare = round_up(kRows.chunks, kLanesForKey) - kRows.chunks;
    const int lane = lane_index() % kLanesForKey;
    to = as_lane_address(to);
#pragma unroll
    for (int first_key = 0; first_key < kConfig.keys; first_key += 32 / kLanesForKey) {
      const int group = first_key / 32;
      const int holder = first_key % 32 + lane_index() / kLanesForKey;
      const bool present = (present_[group] >> holder & 1U) != 0;
      const u64 row = __shfl_sync(kFullWarp, reinterpret_cast<u64>(rows[group]), holder);
      // Lanes that a row leaves idle go before it, if then no instruction straddles two lines.
      const int into_line = static_cast<int>(row / 16 % kLanesForKey);
      const int idle = kSpare > 0 && into_line <= kSpare ? into_line : 0;
      const u8* from = reinterpret_cast<const u8*>(row) + 16 * (lane - idle);
#pragma unroll
      for (int first = 0; first < kRows.chunks; first += kLanesForKey) {
        const int chunk = first + lane - idle;
        if (chunk < 0 || chunk >= kRows.chunks) continue;
        copy_async_or_zero(to + kRows.offset(32 * group + holder, chunk), from + 16 * first,
                           present && chunk < kStored, policy);
      }
    }
  }

  FOVEAL_INLINE static bool in_block() { return lane_index() < kGroupKeys; }
  FOVEAL_INLINE static int key_of(int group) { return 32 * group + lane_index(); }

  /// As it is stored; zero for a key that has no row.
  FOVEAL_INLINE u32 fetch_scale(const Array& scales, KeySlot at) const {
    if (!scales || at.row < 0) return 0;
    const i64 index = scales.offset(at.row, item_.kv_head, at.slot);
    return scales.dtype == Scalar::f32 ? read_element<u32>(scales.data, index)
                                       : read_element<u16>(scales.data, index);
  }

  FOVEAL_INLINE static float scale_of(Scalar type, u32 stored) {
    if (type == Scalar::none) return 1;
    if (type == Scalar::f16) return unpack_pair<Scalar::f16>(stored).x;
    return float_of(type == Scalar::bf16 ? stored << 16U : stored);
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
  u32 present_[kGroups];
  u32 k_scales_[kGroups];
  u32 v_scales_[kGroups];
  const u8* keys_[kGroups];
  const u8* values_[kGroups];
};

template <DecodeConfig kConfig>
FOVEAL_INLINE void load_stage(const DecodeParams& params, int index) {
  const L2Policy policy = params.reads_once ? L2Policy::evict_first() : L2Policy::evict_normal();
  Stage<kConfig> stage(index);
  // The first lap goes in order, so that the first keys do not queue behind later ones: each
  // loader but the first waits for its stage to be handed over, as if it had been emptied.
  if (index > 0) stage.parity = 1;
  bool first_lap = true;
  int step = index;  // This warp's next, counted from the current item's first.
  for (ItemSlot<kConfig> slot;; slot.advance()) {
    slot.wait_posted();
    const DecodeItem item = slot.item();
    if (item.rows == 0) break;
    slot.emptied().arrive();
    for (; step < item.work.steps.size(); step += kConfig.stages, stage.parity ^= 1U) {
      KeyBlock<kConfig> block(params, item, item.first_key + step * kConfig.keys);
      if (kConfig.overlaps && first_lap) wait_for_earlier_kernels();
      if constexpr (kConfig.token_scales) block.fetch_scales();
      stage.wait_emptied();
      block.start_copies(stage, policy);
      if (first_lap && index + 1 < kConfig.stages) {
#pragma unroll
        for (int warp = 0; warp < kConfig.warps; ++warp)
          Stage<kConfig>(index + 1).emptied().arrive();
      }
      first_lap = false;
      block.stage_header(stage);
      if constexpr (kConfig.token_scales) block.stage_scales(stage);
      if constexpr (kConfig.mask_rows > 0) block.stage_mask(stage);
      stage.filled().arrive();
      if constexpr (kConfig.indexed && kConfig.scores.lists_keys == 0) block.report_bad_entries();
    }
    if constexpr (kConfig.cluster_merge) break;
    step -= item.work.steps.size();
  }
  // This worker's last loads are on their way; the next kernel's can follow them without a gap.
  admit_next_kernel();
  commit_copies();
  wait_for_copies<0>();
}

/// Keeps memory busy while the scheduler finds the first item. Any key that some block will read
/// serves. The earlier kernel may yet change them, or the indices that led to them; nothing that is
/// read here reaches the result.
template <DecodeConfig kConfig>
FOVEAL_INLINE void prefetch_sample(const DecodeParams& params) {
  constexpr int kRunKeys = KeySample::kRunKeys;
  const AttentionProblem& p = params.problem;
  const KeySample& sample = params.sample;
#pragma unroll 1
  for (int n = (threadIdx.x / 32 * gridDim.x + blockIdx.x) * 32 + lane_index(); n < sample.count;
       n += 32 * kConfig.warps * gridDim.x) {
    const int key_number = sample.kv_heads.quotient(n);
    const int run = sample.batch.quotient(key_number / kRunKeys);
    const Sequence s{sample.batch.remainder(key_number / kRunKeys)};
    i32 end = p.kv_len;
    if (kConfig.indexed && p.kv_lens) {
      const i64 word = s.batch * p.kv_lens.row * (p.kv_lens.dtype == Scalar::i64 ? 2 : 1);
      end = lesser<u32>(__ldcg(static_cast<const u32*>(p.kv_lens.data) + word), end);
    }
    const i32 begin = greater(end - p.q_len - p.left, 0);
    const i32 apart = greater(sample.runs.quotient((end - begin) / kRunKeys), 1);
    const i32 key = begin + run * apart * kRunKeys + key_number % kRunKeys;
    if (key >= end) continue;
    const KeySlot at = kConfig.indexed ? slot_of</*kEarly=*/true>(p, s, key, params.page_size)
                                       : KeySlot{s.batch, key};
    if (at.row < 0) continue;
    const auto prefetch = [&](const Array& cache, int channels) {
      constexpr int kBytes = bytes_of(kConfig.cache);
      const char* const row = static_cast<const char*>(cache.data) +
                              kBytes * cache.offset(at.row, sample.kv_heads.remainder(n), at.slot);
#pragma unroll
      for (int byte = 0; byte < channels * kBytes; byte += 128) prefetch_to_l2(row + byte);
    };
    prefetch(p.k, kConfig.head_dim);
    if constexpr (!kConfig.v_within_k) prefetch(p.v, kConfig.v_dim);
  }
}

}  // namespace foveal::cuda::decoding
