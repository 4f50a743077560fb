// Walks an item's steps, and finds their keys in any kind of cache. With a prepared mask, it passes
// over the steps that admit no key.
//
// Lane l looks up key l of a step, and lanes that need it ask that lane. So tables and scales take
// no LDS and no barrier.
#pragma once

#include "kernels/attention/cdna/device/rows.h"
#include "ops/attention/key_list.h"
#include "ops/attention/mask_blocks.h"

namespace foveal::hip {

template <CdnaAttentionConfig kConfig>
class Steps {
  using Finder = KeyFinder<kConfig.storage>;

 public:
  /// The keys of a step that this wave has to find: all of them if it helps to fill LDS.
  static constexpr int kSpan = kConfig.staged() ? kConfig.keys : kConfig.wave_keys();
  static constexpr bool kLists = kConfig.scores.lists_keys != 0;
  static constexpr bool kTables = kConfig.storage != KeyStorage::in_place || kLists;
  static_assert(kSpan <= kWaveLanes);

  /// Those past the item's last have no keys, and load zeros.
  struct Step {
    i32 key = 0;  ///< The first of the span.
    bool reads_mask = true;
    typename Finder::Entry entry;
    KeySlot listed;  ///< In place of `entry`, under key_indices.
    float k_scale = 1;
    float v_scale = 1;
  };

  FOVEAL_INLINE Steps(const WaveRows<kConfig>& rows, Range steps)
      : rows_(rows),
        p_(rows.params.problem),
        tile_(rows.tile),
        finder_(p_, tile_.sequence, rows.params.page_size),
        next_(tile_.first_key + steps.begin * kConfig.keys +
              (kConfig.staged() ? 0 : rows.key_wave() * kSpan)),
        end_(lesser(tile_.first_key + steps.end * kConfig.keys, tile_.keys.end)) {}

  FOVEAL_INLINE bool has(const Step& step) const { return step.key < end_; }

  /// Starts the load of the step's table entries.
  FOVEAL_INLINE Step next() {
    Step step;
    if constexpr (kConfig.mask_prepared != 0) step.reads_mask = skip_hidden_steps();
    step.key = next_;
    next_ += kConfig.keys;
    if constexpr (!kLists) {
      step.entry = finder_.fetch(own_key(step), needs(step));
    } else if (needs(step)) {
      step.listed = listed_slot(p_, tile_.sequence, tile_.queries.begin, own_key(step),
                                rows_.params.page_size);
    }
    return step;
  }

  FOVEAL_INLINE void fetch_scales(Step& step) const {
    if constexpr (kConfig.k_scale != Scalar::none) {
      step.k_scale = scale_in<kConfig.k_scale>(p_.k_scale, step);
    }
    if constexpr (kConfig.v_scale != Scalar::none) {
      step.v_scale = scale_in<kConfig.v_scale>(p_.v_scale, step);
    }
  }

  /// Whether this lane's key is needed, and its table entry is bad or its list leaves it out.
  FOVEAL_INLINE bool lacks_row(const Step& step) const {
    return kTables && needs(step) && slot(step).row < 0;
  }

  /// A function of (a, b) that gives the address of key a + b of the span in k or v, where only `a`
  /// differs among lanes. A key that is not valid reads as zeros, whatever bits its slot holds.
  FOVEAL_INLINE auto rows_in(const Array& array, const Step& step) const {
    constexpr int kBytes = bytes_of(kConfig.kv);
    if constexpr (kTables) {
      const u64 own = address_in(array, kBytes, step);
      return [own](i32 a, i32 b) { return from_lane(own, a + b); };
    } else {
      // Without a table, no step starts before the first valid key.
      const KeySlot first = finder_.find(step.key);
      const u64 start =
          address_of(array.data) + kBytes * array.offset(first.row, rows_.kv_head(), first.slot);
      return EvenRows{start, kBytes * array.seq, end_ - step.key};
    }
  }

 private:
  FOVEAL_INLINE i32 own_key(const Step& step) const { return step.key + rows_.thread.lane % kSpan; }
  FOVEAL_INLINE bool needs(const Step& step) const {
    return Range{tile_.keys.begin, end_}.contains(own_key(step));
  }
  FOVEAL_INLINE KeySlot slot(const Step& step) const {
    if constexpr (kLists) return step.listed;
    return finder_.slot_from(step.entry, own_key(step), needs(step));
  }

  FOVEAL_INLINE u64 address_in(const Array& array, int bytes, const Step& step) const {
    const KeySlot at = slot(step);
    const u64 address =
        address_of(array.data) + bytes * array.offset(at.row, rows_.kv_head(), at.slot);
    return at.row >= 0 ? address : zeros();
  }

  template <Scalar kType>
  FOVEAL_INLINE float scale_in(const Array& scales, const Step& step) const {
    const u64 address = address_in(scales, bytes_of(kType), step);
    return Element<kType>::widen(read_global<typename Element<kType>::Stored>(address));
  }

  /// Returns whether the step that it stops at has to read the mask. Each lane looks up one of the
  /// next 64 steps.
  FOVEAL_INLINE bool skip_hidden_steps() {
    while (next_ < end_) {
      if (known_ == 0) look_ahead();
      const i32 hidden = admitting_ == 0 ? known_ : __builtin_ctzll(admitting_);
      next_ += hidden * kConfig.keys;
      known_ -= hidden;
      if (admitting_ == 0) continue;
      const bool changes = (changing_ >> hidden & 1U) != 0;
      admitting_ = admitting_ >> hidden >> 1U;
      changing_ = changing_ >> hidden >> 1U;
      --known_;
      return changes;
    }
    return false;
  }

  FOVEAL_INLINE void look_ahead() {
    const i32 key = next_ + rows_.thread.lane * kConfig.keys;
    const u32 flags = mask_flags(p_.mask_blocks, tile_.sequence.batch,
                                 {tile_.head, tile_.head + rows_.params.pack.value}, tile_.queries,
                                 {key, lesser(key + kSpan, end_)});
    admitting_ = ballot((flags & kAdmitsSome) != 0);
    changing_ = ballot((flags & kChangesSome) != 0);
    known_ = kWaveLanes;
  }

  const WaveRows<kConfig>& rows_;
  const AttentionProblem& p_;
  const AttentionTile& tile_;
  Finder finder_;
  i32 next_;
  i32 end_;
  // A bit for each of the `known_` steps from `next_` on.
  i32 known_ = 0;
  u64 admitting_ = 0;
  u64 changing_ = 0;
};

}  // namespace foveal::hip
