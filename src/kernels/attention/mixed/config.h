// What the kernel that divides a mixed batch is handed, and its whole rule.
#pragma once

#include "schedule/attention_work.h"

namespace foveal::portable {

struct DivideConfig {
  i32 threads = 256;
};

/// The decode kernel's share of a batch, or the prefill kernel's.
struct MixedSide {
  AttentionWork bound;  ///< As planned for the whole batch, with all its tiles shared.
  i32 most_blocks = 0;  ///< That `list` holds.
  float step_us = 0;    ///< On one compute unit, if memory keeps up.
  float item_us = 0;
  AttentionWork* work = nullptr;
  QueryBlock* list = nullptr;
};

struct DivideParams {
  AttentionProblem problem;
  MixedSide decode, prefill;
  i32 units = 0;            ///< Each holds one worker of either kernel.
  float key_us = 0;         ///< The time that memory takes to deliver a key, in all heads.
  i32 cached_keys = 0;      ///< So many stay in L2.
  float late_start_us = 0;  ///< What prefill loses, however many units it has.
};

/// One side's work, in sums over its sequences.
struct MixedLoad {
  i32 blocks = 0;
  float steps = 0;  ///< Of one tile for each block.
  float keys = 0;
};

/// Sends each sequence to the kernel that suits it, and divides the compute units between the two.
template <class Lanes>
class BatchDivider {
 public:
  FOVEAL_INLINE explicit BatchDivider(const DivideParams& params) : params_(params) {}

  FOVEAL_INLINE void run() {
    const AttentionProblem& p = params_.problem;
    for (i32 first = 0; first < p.batch; first += Lanes::kCount) {
      const i32 batch = first + Lanes::index();
      const Sequence s = batch < p.batch ? sequence_of(p, batch) : Sequence{};
      const bool decodes = s.q_len <= params_.decode.bound.tiling.queries.value;
      list(params_.decode, s, decodes, decode_);
      list(params_.prefill, s, !decodes, prefill_);
    }
    decode_ = {decode_.blocks, Lanes::sum(decode_.steps), Lanes::sum(decode_.keys)};
    prefill_ = {prefill_.blocks, Lanes::sum(prefill_.steps), Lanes::sum(prefill_.keys)};
    if (Lanes::index() == 0) divide();
  }

 private:
  FOVEAL_INLINE void list(const MixedSide& side, const Sequence& s, bool is_its,
                          MixedLoad& load) const {
    const AttentionTiling& tiling = side.bound.tiling;
    const i32 blocks = is_its ? tiling.queries.quotient(s.q_len + tiling.queries.value - 1) : 0;
    // Only overlapping sequences, which are a fault, can have more blocks than the list holds.
    const i32 counted = lesser(blocks, (1 << 30) / Lanes::kCount);
    const i32 end = load.blocks + Lanes::running_sum(counted);
    for (i32 at = end - counted; at < lesser(end, side.most_blocks); ++at) {
      side.list[at] = {s.batch, at - (end - counted)};
    }
    load.blocks = lesser(load.blocks + Lanes::sum(counted), side.most_blocks);
    if (blocks == 0) return;
    const i32 middle = lesser(s.q_len / 2 + tiling.queries.value / 2, s.q_len - 1);
    const Range typical =
        keys_in_reach(params_.problem, s, greater(middle - tiling.queries.value + 1, 0), middle);
    load.steps +=
        static_cast<float>(blocks) *
        (static_cast<float>(typical.size()) / static_cast<float>(tiling.step_keys.value) + 0.5F);
    load.keys += static_cast<float>(keys_in_reach(params_.problem, s, 0, s.q_len - 1).size());
  }

  /// Summed over its compute units.
  FOVEAL_INLINE static float time_us(const MixedSide& side, const MixedLoad& load) {
    return static_cast<float>(side.bound.tiling.head_tiles.value) *
           (load.steps * side.step_us + static_cast<float>(load.blocks) * side.item_us);
  }

  FOVEAL_INLINE void divide() const {
    const i32 all = params_.units;
    const float decode_us = time_us(params_.decode, decode_);
    const float prefill_us = time_us(params_.prefill, prefill_);
    const i32 tiles = prefill_.blocks * params_.prefill.bound.tiling.head_tiles.value;

    // A long prefill balances itself: its workers take whole tiles as they come free, and those
    // that find no unit at first start when decode ends.
    constexpr i32 kManyWaves = 6;
    if (tiles >= kManyWaves * all && prefill_us > 2 * decode_us) {
      post(params_.decode, decode_, all / 2, 0);
      return post(params_.prefill, prefill_, all, tiles);
    }

    const i32 units = prefill_units(decode_us, prefill_us);
    post(params_.decode, decode_, all - units, 0);
    // Stream-K's workers read different keys at any one time. If those overflow L2, only the last
    // wave is shared.
    const bool cached = prefill_.keys <= static_cast<float>(params_.cached_keys);
    post(params_.prefill, prefill_, units, cached || units == 0 ? 0 : tiles - tiles % units);
  }

  /// So that the two end together. Units beyond those that keep memory busy gain decode nothing.
  [[nodiscard]] FOVEAL_INLINE i32 prefill_units(float decode_us, float prefill_us) const {
    if (prefill_.blocks == 0) return 0;
    if (decode_.blocks == 0) return params_.units;
    const auto all = static_cast<float>(params_.units);
    const float whole_us =
        greater((decode_us + prefill_us) / all, (decode_.keys + prefill_.keys) * params_.key_us);
    const float wanted = prefill_us / greater(whole_us - params_.late_start_us, whole_us / 2);
    const float share = wanted / greater(all, wanted + decode_us / whole_us);
    // A wrong estimate costs most on the smaller side, so that one is given room.
    constexpr float kRoom = 0.25F;
    const float roomy = share + kRoom * share * (1 - share) * (1 - 2 * share);
    return clamped(static_cast<i32>(roomy * all + (share < 0.5F ? 1.0F : 0.0F)), 1,
                   params_.units - 1);
  }

  FOVEAL_INLINE static void post(const MixedSide& side, const MixedLoad& load, i32 workers,
                                 i32 whole_tiles) {
    AttentionWork work = side.bound;
    work.tiling.count = load.blocks * work.tiling.head_tiles.value;
    work.tiling.blocks = Divisor(greater(load.blocks, 1));
    work.tiling.list = side.list;
    work.partition.workers = load.blocks > 0 ? workers : 1;  // Decode's has the upkeep to do.
    work.partition.listed_tiles = whole_tiles;
    *side.work = work;
  }

  const DivideParams& params_;
  MixedLoad decode_;
  MixedLoad prefill_;
};

}  // namespace foveal::portable
