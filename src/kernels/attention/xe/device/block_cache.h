// Keys and values by block loads: in place, or from pages that hold whole steps.
#pragma once

#include "kernels/attention/xe/device/rows.h"

namespace foveal::oneapi::xe {

template <XeAttentionBuild kBuild>
class BlockCache {
 public:
  static constexpr bool kInterleaved = false;

  /// A surface starts at a multiple of 64 bytes, so a head's channels may begin further in.
  struct Lines {
    Surface surface;
    i32 first;
  };

  /// Keys that lie evenly spaced: the rest of a page, or of the sequence. The surfaces end at the
  /// last that a row sees, so nothing past it is read.
  struct Span {
    Range keys;
    bool present;  ///< False if its table entry is bad.
    Lines k, v;
  };

  /// A step's first line in its span.
  struct Step {
    const Span& span;
    i32 line;
  };

  FOVEAL_INLINE BlockCache(const XeAttentionParams& params, const OwnRows& rows)
      : params_(params), p_(params.problem), rows_(rows), sub_groups_(params.sub_groups) {}

  /// From the first key of a step that some row sees.
  [[nodiscard]] FOVEAL_INLINE Span open(i32 key) const {
    const Span span = span_from(key);
    if (!span.present) report_bad_entry(p_, rows_.sequence);
    if (span.keys.end < rows_.keys.end) {
      if (const Span next = span_from(span.keys.end); next.present) prefetch(next, 0);
    }
    return span;
  }

  [[nodiscard]] FOVEAL_INLINE Step locate(const Span& span, i32 key) const {
    prefetch(span, key - span.keys.begin + kBuild.keys());
    return {span, key - span.keys.begin};
  }

  /// Whether all of a step's keys that some row sees were loaded.
  [[nodiscard]] static FOVEAL_INLINE bool is_whole(const Step& /*step*/) { return true; }
  /// The same for this lane's key of one run of 16.
  [[nodiscard]] static FOVEAL_INLINE bool holds(const Step& /*step*/, i32 /*run*/) { return true; }

  [[nodiscard]] FOVEAL_INLINE Right keys(const Step& step, i32 run, i32 channel) const {
    return load_right_from_columns(step.span.k.surface, step.span.k.first + channel,
                                   step.line + run * kLanes);
  }

  /// Calls use(run, across, right) for each block of the values.
  template <class Use>
  FOVEAL_INLINE void for_each_values(const Step& step, Use use) const {
    // The deeper load takes fewer instructions and more registers.
    constexpr i32 kDeep = kBuild.channels <= 128 ? 2 : 1;
    const Lines& v = step.span.v;
    FOVEAL_UNROLL
    for (i32 run = 0; run < kBuild.keys() / kLanes; run += kDeep) {
      FOVEAL_UNROLL
      for (i32 across = 0; across < kBuild.channels / kLanes; across += 2) {
        Right right[2 * kDeep];
        load_right_from_rows<kDeep>(v.surface, step.line + run * kLanes, v.first + across * kLanes,
                                    right);
        FOVEAL_UNROLL
        for (i32 i = 0; i < 2 * kDeep; ++i) use(run + i % kDeep, across + i / kDeep, right[i]);
      }
    }
  }

 private:
  [[nodiscard]] FOVEAL_INLINE Span span_from(i32 key) const {
    const Divisor& page = params_.page_size;
    const KeySlot slot = p_.page_table
                             ? KeyFinder<KeyStorage::pages>(p_, rows_.sequence, page).find(key)
                             : KeyFinder<KeyStorage::in_place>(p_, rows_.sequence, page).find(key);
    const i32 lines = lesser(rows_.keys.end - key, p_.kv_extent - slot.slot);
    const auto lines_of = [&](const Array& array, i32 channels) {
      const u64 address = address_of(array, array.offset(slot.row, rows_.kv_head, slot.slot), 2);
      const auto before = static_cast<i32>(address % kXeSurfaceBytes);
      return Lines{
          {address - before, {before + 2 * channels, lines, 2 * static_cast<i32>(array.seq)}},
          before / 2};
    };
    return {
        {key, key + lines}, slot.row >= 0, lines_of(p_.k, p_.head_dim), lines_of(p_.v, p_.v_dim)};
  }

  /// The work-group's sub-groups take turns at pieces of 16 keys by 32 channels.
  FOVEAL_INLINE void prefetch(const Span& span, i32 line) const {
    constexpr u32 kAcross = kBuild.channels / 32;
    constexpr u32 kPieces = kAcross * kBuild.keys() / kLanes;
    u32 piece = Group::sub_group();
    FOVEAL_ROLLED
    do {
      prefetch_lines<kLanes>(span.k.surface, span.k.first + piece % kAcross * 32,
                             line + piece / kAcross * kLanes);
      prefetch_lines<kLanes>(span.v.surface, span.v.first + piece % kAcross * 32,
                             line + piece / kAcross * kLanes);
    } while ((piece += sub_groups_) < kPieces);
  }

  const XeAttentionParams& params_;
  const AttentionProblem& p_;
  const OwnRows& rows_;
  i32 sub_groups_;
};

}  // namespace foveal::oneapi::xe
