// Brings a step's keys and values into shared memory, from any kind of cache.
#pragma once

#include "base/convert.h"
#include "kernels/attention/ampere/device/steps.h"
#include "ops/attention/key_list.h"
#include "tile/sm80/panel_tile.h"
#include "tile/sm80/ptx/widen.h"

namespace foveal::cuda {

template <AmpereAttentionConfig kConfig>
class AttentionKeys {
 public:
  static constexpr int kKeys = kConfig.keys;
  static constexpr bool kHasUnits = kConfig.quantised() && kConfig.operand() == Scalar::f16;
  template <int kColumns>
  using Tile = PanelTile<kConfig.operand(), kKeys, kColumns, kConfig.threads()>;

  FOVEAL_INLINE AttentionKeys(const AmpereAttentionParams& params, const AttentionTile& tile,
                              char* shared)
      : params_(params), tile_(tile), shared_(shared) {}

  /// Begins an item, and loads its first K.
  FOVEAL_INLINE void start_loading(Step step) const {
    const AttentionProblem& p = params_.problem;
    if (threadIdx.x == 0) origins() = {origin_in(p.k), origin_in(p.v)};
    note(step, look_up(step));
    __syncthreads();
    load_k(step);
  }

  FOVEAL_INLINE Tile<kConfig.depth()> k() const { return {shared_ + kConfig.k_offset()}; }
  FOVEAL_INLINE Tile<kConfig.width()> v() const { return {shared_ + kConfig.v_offset()}; }
  FOVEAL_INLINE int first_key(Step step) const { return tile_.first_key + step.index * kKeys; }
  FOVEAL_INLINE KeyNote* notes(Step step) const {
    return reinterpret_cast<KeyNote*>(shared_ + kConfig.notes_offset()) + (step.turn & 1) * kKeys;
  }

  /// Where this thread's key of a step lies. It is apart from note(), to hide the table's latency.
  FOVEAL_INLINE KeySlot look_up(Step step) const {
    static_assert(!kConfig.noted() || kKeys <= kConfig.threads());
    const int key = first_key(step) + static_cast<int>(threadIdx.x);
    if (!kConfig.noted() || threadIdx.x >= kKeys || !tile_.keys.contains(key)) return {};
    if constexpr (kLists) {
      return listed_slot(params_.problem, tile_.sequence, tile_.queries.begin, key,
                         params_.page_size);
    }
    return slot_of(params_.problem, tile_.sequence, key, params_.page_size);
  }

  /// A barrier lies between this and the step's loads.
  FOVEAL_INLINE void note(Step step, KeySlot slot) const {
    if (!kConfig.noted() || threadIdx.x >= kKeys) return;
    const int key = first_key(step) + static_cast<int>(threadIdx.x);
    if (kConfig.tables != 0 && !kLists && slot.row < 0 && tile_.keys.contains(key)) {
      report_bad_entry(params_.problem, tile_.sequence);
    }
    const auto scale = [&](const Array& scales) {
      if (!kConfig.quantised() || slot.row < 0) return 0.0F;
      return scales ? load(scales, scales.offset(slot.row, kv_head(), slot.slot)) : 1.0F;
    };
    notes(step)[threadIdx.x] = {slot, scale(params_.problem.k_scale),
                                scale(params_.problem.v_scale)};
  }

  FOVEAL_INLINE void load_k(Step step) const {
    load_rows<kConfig.head_dim>(k().during(step.index), params_.problem.k, origins().k, step);
  }
  FOVEAL_INLINE void load_v(Step step) const {
    load_rows<kConfig.v_dim>(v().during(step.index), params_.problem.v, origins().v, step);
  }

  /// K widens exactly, and its scale goes on the scores.
  FOVEAL_INLINE void await_k() const {
    wait_for_copies<0>();
    k().template expand<kConfig.kv>([](int) { return 1.0F; });
  }
  /// V widens with its scales, over `unit`.
  FOVEAL_INLINE void await_v(Step step, float unit) const {
    wait_for_copies<0>();
    const float inverse = kHasUnits ? fast_reciprocal(unit) : 1.0F;
    v().template expand<kConfig.kv>([&](int row) { return notes(step)[row].v_scale * inverse; });
  }

  /// The unit for this step's V, which is no lower than that of the steps before.
  FOVEAL_INLINE float value_unit(Step step, float before) const {
    float peak = 0;
#pragma unroll
    for (int key = 0; key < kKeys; key += 32) {
      peak = fmaxf(peak, fabsf(notes(step)[lesser(key + lane_index(), kKeys - 1)].v_scale));
    }
    return fmaxf(before, widening_unit<kConfig.kv>(peak));
  }

 private:
  static constexpr bool kLists = kConfig.scores.lists_keys != 0;
  static constexpr int kBytes = bytes_of(kConfig.kv);

  /// Where the head starts, and without notes the sequence too. Kept out of the registers.
  struct Origins {
    const char* k;
    const char* v;
  };

  FOVEAL_INLINE static Origins& origins() {
    __shared__ Origins kept;
    return kept;
  }

  FOVEAL_INLINE int kv_head() const { return params_.group.quotient(tile_.head); }

  FOVEAL_INLINE const char* origin_in(const Array& array) const {
    const Sequence& sequence = kConfig.noted() ? Sequence{} : tile_.sequence;
    return static_cast<const char*>(array.data) +
           kBytes * array.offset(sequence.batch, kv_head(), sequence.kv_base);
  }

  /// A key that is not valid loads as zeros, whatever bits its slot holds.
  template <int kDim, class To>
  FOVEAL_INLINE void load_rows(To to, const Array& array, const char* origin, Step step) const {
    const i32 pitch = static_cast<i32>(array.seq) * kBytes;
    const int first = first_key(step);
    const int end = tile_.sequence.keys.end;
    to.template load<kConfig.kv, kDim * kBytes % 16 == 0>(kDim, [&](int row) -> SourceRow {
      if constexpr (kConfig.noted()) {
        const KeySlot slot = notes(step)[row].slot;
        return {rows_on(origin + slot.row * (array.batch * kBytes), slot.slot, pitch),
                slot.row >= 0};
      } else {
        // Without a table, no step starts before the first valid key.
        return {rows_on(origin, first + row, pitch), first + row < end};
      }
    });
    commit_copies();
  }

  const AmpereAttentionParams& params_;
  const AttentionTile& tile_;
  char* shared_;
};

}  // namespace foveal::cuda
