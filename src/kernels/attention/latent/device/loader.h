// The two warps that fill the stages. Each has half of the rows, and each lane looks one up.
#pragma once

#include "kernels/attention/latent/device/rings.h"
#include "kernels/attention/latent/device/rows.h"
#include "ops/attention/key_list.h"

namespace foveal::cuda::latent {

/// Null if the key is absent.
template <class T>
FOVEAL_INLINE const T* row_in(const Array& array, KeySlot slot, int head) {
  const T* const data = static_cast<const T*>(array.data);
  return slot.row < 0 ? nullptr : data + array.offset(slot.row, head, slot.slot);
}

template <Config kConfig>
FOVEAL_INLINE const void* stored_row(const Array& cache, KeySlot slot, int head) {
  if constexpr (kConfig.e4m3) return row_in<u8>(cache, slot, head);
  return row_in<u16>(cache, slot, head);
}

template <Config kConfig>
class Loader {
 public:
  FOVEAL_INLINE Loader(const Params& params, int half)
      : params_(params), p_(params.problem), half_(half) {}

  FOVEAL_INLINE void run() {
    for_each_job<kConfig>([&](const Job& job, int steps) {
      int place = job.first_key + own_row();
      fetch(job, place);
      const Row row(params_, job, first_row_of_block<kConfig>() + own_row());
      Source queries{row.in<const u16>(p_.q, job)};
      if constexpr (kConfig.q_rope) queries.rotary = row.in<const u16>(p_.q_rope, job);
      fill_body<kQueries>(queries, params_.k, [] {});
      fill_tail<kQueries>(queries, params_.k);
      KeySlot slot = find(job, place);
#pragma unroll 1
      while (steps-- > 0) {
        fetch(job, place + Config::kKeys);
        const u32 present = __ballot_sync(kFullWarp, slot.row >= 0);
        const u32 open =
            kLists ? present : __ballot_sync(kFullWarp, job.common_keys.contains(place)) & present;
        const int head = params_.group.quotient(job.head);
        Source source = source_of<kConfig.head_dim>(p_.k, params_.k, slot, head, present);
        if constexpr (kConfig.k_rope) source.rotary = row_in<u16>(p_.k_rope, slot, head);
        if constexpr (kConfig.e4m3) source.scales = row_in<float>(p_.k_scale, slot, head);
        fill_body<kKeys>(source, params_.k, [&] {
          if (lane_index() > 0) return;
          Shared::note(stages_.stage).present[half_] = present;
          Shared::note(stages_.stage).open[half_] = open;
        });
        if constexpr (!kConfig.v_within_k) {
          fill_tail<kKeys>(source, params_.k);
          source = source_of<Config::kValueChannels>(p_.v, params_.v, slot, head, present);
          if constexpr (kConfig.e4m3) source.scales = row_in<float>(p_.v_scale, slot, head);
          fill_body<kValues>(source, params_.v, [] {});
        }
        // The tail has room only just before the next body has, so the lookup cannot come between.
        place += Config::kKeys;
        if (steps > 0) slot = find(job, place);
        fill_tail<kValues>(source, kConfig.v_within_k ? params_.k : params_.v);
      }
    });
  }

 private:
  using Shared = Rings<kConfig>;
  using Finder = KeyFinder<kConfig.storage>;
  static constexpr bool kLists = kConfig.scores.lists_keys != 0;

  static constexpr int kBodyChunks = Config::kBodyChannels / 8;
  static constexpr int kTailChunks = Config::kTailChannels / 8;

  /// How the rows of one array are stored.
  struct Form {
    bool has_rotary;
    bool rotary_apart;
    bool narrow;
  };
  static constexpr Form kQueries{kConfig.has_rotary(), kConfig.q_rope, false};
  static constexpr Form kKeys{kConfig.has_rotary(), kConfig.k_rope, kConfig.e4m3};
  static constexpr Form kValues{false, false, kConfig.e4m3};

  /// Where the warp's rows come from: a box, or else each lane's own address.
  struct Source {
    const void* row = nullptr;
    bool is_keys = false;  ///< Or values. Queries are not read by wgmma where they land.
    bool is_box = false;
    Coordinates box{};
    const u16* rotary = nullptr;
    const float* scales = nullptr;
  };

  FOVEAL_INLINE int top() const { return half_ * Config::kLoadedRows; }
  FOVEAL_INLINE int own_row() const { return top() + lane_index(); }
  FOVEAL_INLINE Finder finder(const Job& job) const {
    return {p_, job.sequence, params_.page_size};
  }

  /// Starts the lookup of a place, a step before find() ends it.
  FOVEAL_INLINE void fetch(const Job& job, int place) {
    const bool needed = job.keys.contains(place);
    if constexpr (kLists) {
      listed_ = needed ? ListEntry::at(p_, job.sequence, job.first_query, place) : ListEntry{};
    } else if (needed) {
      entry_ = finder(job).fetch(place, true);
    }
  }

  FOVEAL_INLINE KeySlot find(const Job& job, int place) const {
    bool needed = job.keys.contains(place);
    KeySlot slot;
    if constexpr (kLists) {
      const int key = key_named(for_key_ranges(kConfig.scores, p_), job.sequence, job.first_query,
                                listed_.value(p_),
                                [&](const BadIndex& bad) { p_.faults.report(bad.fault, bad.row); });
      needed = key != kNoKey;
      if (needed) slot = finder(job).find(key);
    } else {
      slot = finder(job).slot_from(entry_, place, needed);
    }
    if (kConfig.storage != KeyStorage::in_place && needed && slot.row < 0) {
      report_bad_entry(p_, job.sequence);
    }
    return slot;
  }

  /// If not, the other block loads the warp's boxes.
  FOVEAL_INLINE bool issues() const {
    return kConfig.cluster == 1 || half_ == blockIdx.x % kConfig.cluster;
  }
  FOVEAL_INLINE Eviction eviction() const {
    return params_.reads_once != 0 ? Eviction::first : Eviction::normal;
  }

  /// A weight of zero does not hide a NaN, so a box is only for keys that are all present.
  template <int kChannels>
  FOVEAL_INLINE Source source_of(const Array& cache, const PanelMaps& maps, KeySlot slot, int head,
                                 u32 present) const {
    if (!kConfig.boxes || present != kFullWarp) {
      return {stored_row<kConfig>(cache, slot, head), true};
    }
    const Coordinates at{0, warp_uniform(slot.slot), warp_uniform(head), warp_uniform(slot.row)};
    // A pair has many rows, and so no time to spare for a trip to memory.
    if (kConfig.cluster > 1 && issues() && elect_one()) {
#pragma unroll
      for (int channel = 0; channel < kChannels; channel += 64) {
        tma_prefetch(maps.whole, {channel, at.y, at.z, at.w}, eviction());
      }
    }
    return {nullptr, true, true, at};
  }

  template <Form kForm, class Annotate>
  FOVEAL_INLINE void fill_body(const Source& source, const PanelMaps& maps, Annotate annotate) {
    constexpr int kRotaryChunks = Config::kRotaryChannels / 8;
    const u32 stage = stages_.stage;
    const auto body = piece<0, kBodyChunks>(Shared::body(stage));
    stages_.wait_emptied();
    annotate();
    if constexpr (kForm.rotary_apart) {
      copy_rows<Config::kLoadedRows>(top(), source.rotary,
                                     piece<0, kRotaryChunks>(Shared::rotary(stage)));
    }
    if constexpr (kForm.narrow) {
      copy_async_or_zero(Shared::scales(stage, own_row()), source.scales, source.scales != nullptr);
      send(source, maps, stages_.filled(),
           piece<0, Config::kValueChannels / 16>(Shared::narrow(stage)));
    } else if constexpr (kForm.has_rotary && !kForm.rotary_apart) {
      send(source, maps, stages_.filled(), body,
           piece<kBodyChunks + kTailChunks, kRotaryChunks>(Shared::rotary(stage)));
    } else {
      send(source, maps, stages_.filled(), body);
    }
    stages_.advance();
  }

  /// A narrow row's tail comes with its body, so this only finds room to widen it into.
  template <Form kForm>
  FOVEAL_INLINE void fill_tail(const Source& source, const PanelMaps& maps) {
    tails_.wait_emptied();
    if constexpr (kForm.narrow) {
      arrive_after_gather(tails_.filled());
    } else {
      send(source, maps, tails_.filled(),
           piece<kBodyChunks, kTailChunks>(Shared::tail(tails_.stage)));
    }
    tails_.advance();
  }

  template <int... kFirst, int... kChunks, class... Tiles>
  FOVEAL_INLINE void send(const Source& source, const PanelMaps& maps, Barrier done,
                          RowPiece<kFirst, kChunks, Tiles>... pieces) const {
    if (!source.is_box) {
      copy_rows<Config::kLoadedRows>(top(), source.row, pieces...);
      // Among boxes this is rare, so the loader waits, and spares every step a fence.
      if (kConfig.boxes && source.is_keys) {
        commit_copies();
        wait_for_copies<0>();
        fence_async_proxy();
      }
    } else if (elect_one()) {
      const Coordinates& at = source.box;
      done.expect(Config::kLoadedRows * 16 * (kChunks + ...));
      if (issues()) (load_box(pieces.tile, maps, {8 * kFirst, at.y, at.z, at.w}, done), ...);
    }
    arrive_after_gather(done);
  }

  template <class Tile>
  FOVEAL_INLINE void load_box(Tile tile, const PanelMaps& maps, Coordinates at,
                              Barrier done) const {
    if constexpr (kConfig.cluster == 1) {
      tile.load(maps, at, done, eviction(), top());
    } else {
      tile.template multicast<kConfig.cluster>(maps, at, done, eviction(), top());
    }
  }

  const Params& params_;
  const AttentionProblem& p_;
  int half_;
  typename Shared::StageRing stages_ = Shared::stages();
  typename Shared::TailRing tails_ = Shared::tails();
  ListEntry listed_;
  typename Finder::Entry entry_;
};

}  // namespace foveal::cuda::latent
