// Keys and values one row at a time: from beams, pages of any size, and 8-bit caches.
#pragma once

#include "kernels/attention/xe/device/rows.h"

namespace foveal::oneapi::xe {

/// Read in the place of a key that is absent, and of channels past the last, which saves branches.
alignas(16) inline constexpr u32 kZeros[128] = {};

/// It has the members of BlockCache.
template <XeAttentionBuild kBuild>
class RowCache {
 public:
  static constexpr i32 kRuns = kBuild.keys() / kLanes;
  /// A lane reads kRun neighbouring channels of each value.
  static constexpr bool kInterleaved = true;

  /// All the keys are one span.
  struct Span {
    Range keys;
    bool present = true;
  };

  /// Each lane has one key of each run.
  struct Step {
    i32 head_dim;
    bool present[kRuns];
    u64 k[kRuns], v[kRuns];
    float k_scale[kRuns], v_scale[kRuns];  ///< Of an 8-bit cache.
  };

  FOVEAL_INLINE RowCache(const XeAttentionParams& params, const OwnRows& rows)
      : params_(params), p_(params.problem), rows_(rows) {}

  [[nodiscard]] FOVEAL_INLINE Span open(i32 key) const { return {{key, rows_.keys.end}}; }

  [[nodiscard]] FOVEAL_INLINE Step locate(const Span& /*span*/, i32 first_key) const {
    Step step{p_.head_dim};
    FOVEAL_UNROLL
    for (i32 run = 0; run < kRuns; ++run) {
      // A key that no row sees is looked up as one that some row does, and then left out.
      const i32 key = first_key + run * kLanes + own_lane();
      const KeySlot slot =
          slot_of(p_, rows_.sequence, clamped(key, rows_.keys.begin, rows_.keys.end - 1),
                  params_.page_size);
      if (slot.row < 0) report_bad_entry(p_, rows_.sequence);
      const bool present = step.present[run] = slot.row >= 0 && rows_.keys.contains(key);
      const auto offset_in = [&](const Array& x) {
        return x.offset(slot.row, rows_.kv_head, slot.slot);
      };
      step.k[run] = present ? address_of(p_.k, offset_in(p_.k), kBytes) : zeros();
      step.v[run] = present ? address_of(p_.v, offset_in(p_.v), kBytes) : zeros();
      if constexpr (kBuild.quantised()) {
        const auto scale_in = [&](const Array& scales) {
          return !present ? 0 : scales ? load_element(scales, offset_in(scales)) : 1;
        };
        step.k_scale[run] = scale_in(p_.k_scale);
        step.v_scale[run] = scale_in(p_.v_scale);
      }
    }
    return step;
  }

  [[nodiscard]] static FOVEAL_INLINE bool is_whole(const Step& step) {
    bool whole = true;
    FOVEAL_UNROLL
    for (const bool present : step.present) whole &= present;
    return !in_any_lane(!whole);
  }
  [[nodiscard]] static FOVEAL_INLINE bool holds(const Step& step, i32 run) {
    return step.present[run];
  }

  [[nodiscard]] FOVEAL_INLINE Right keys(const Step& step, i32 run, i32 channel) const {
    const auto pack = [&](i32 first) {
      return (first < step.head_dim ? step.k[run] : zeros()) + first * kBytes;
    };
    return read_keys(pack(channel), pack(channel + kPack));
  }

  template <class Use>
  FOVEAL_INLINE void for_each_values(const Step& step, Use use) const {
    FOVEAL_UNROLL
    for (i32 run = 0; run < kRuns; ++run) {
      values_of_run(step, run, [&](i32 across, Right right) { use(run, across, right); });
    }
  }

 private:
  static constexpr i32 kBytes = bytes_of(kBuild.stored);
  static_assert(kBuild.channels * kBytes <= i32{sizeof kZeros});

  template <class Use>
  FOVEAL_INLINE void values_of_run(const Step& step, i32 run, Use use) const {
    const u64 row = step.v[run];
    FOVEAL_UNROLL
    for (i32 panel = 0; panel < kBuild.channels / kPanel; ++panel) {
      // Columns past the last are never written, so they may hold any values.
      const u32 byte = lesser(panel * kPanel + own_lane() * kRun, p_.v_dim - kRun) * kBytes;
      if constexpr (kBuild.quantised()) {
        const Right first = read_values(row, 0, byte);
        const Right second = read_values(row, 1, byte);
        FOVEAL_UNROLL
        for (i32 half = 0; half < 2; ++half) {
          const Right bytes = paired(first, second, half);
          use(panel * kRun + 2 * half, widen_bytes<kBuild.stored, 8>(bytes, /*odd=*/false));
          use(panel * kRun + 2 * half + 1, widen_bytes<kBuild.stored, 8>(bytes, /*odd=*/true));
        }
      } else {
        Right words[2][2];
        FOVEAL_UNROLL
        for (i32 key = 0; key < 2; ++key) {
          const Vector<u32, 16> both = read_values(row, key, byte);
          words[0][key] = both.lo;
          words[1][key] = both.hi;
        }
        FOVEAL_UNROLL
        for (i32 i = 0; i < kRun; ++i) {
          use(panel * kRun + i, paired(words[i / 2][0], words[i / 2][1], i % 2));
        }
      }
    }
  }

  static FOVEAL_INLINE u64 zeros() { return reinterpret_cast<u64>(kZeros); }

  /// From two packs of this lane's key.
  static FOVEAL_XE_REPEATED Right read_keys(u64 low, u64 high) {
    Right right;
    if constexpr (kBuild.quantised()) {
      Vector<u32, 4> bytes;
      bytes.lo = *global_at<Vector<u32, 2>>(low);
      bytes.hi = *global_at<Vector<u32, 2>>(high);
      right.even = widen_bytes<kBuild.stored, 4>(bytes, /*odd=*/false);
      right.odd = widen_bytes<kBuild.stored, 4>(bytes, /*odd=*/true);
    } else {
      right.lo = *global_at<Vector<u32, 4>>(low);
      right.hi = *global_at<Vector<u32, 4>>(high);
    }
    return right;
  }

  /// This lane's words of every second key of a run: the first word of each, and then any second.
  /// `row` is its own key's address.
  static FOVEAL_XE_REPEATED Vector<u32, 8 * kBytes> read_values(u64 row, i32 first_key, u32 byte) {
    Vector<u32, 8 * kBytes> words;
    FOVEAL_UNROLL
    for (i32 i = 0; i < 8; ++i) {
      const u64 address = from_lane(row, first_key + 2 * i) + byte;
      if constexpr (kBytes == 1) {
        words[i] = *global_at<u32>(address);
      } else {
        const auto both = *global_at<Vector<u32, 2>>(address);
        words[i] = both[0];
        words[8 + i] = both[1];
      }
    }
    return words;
  }

  /// The low or the high halves of two keys' words, side by side.
  static FOVEAL_INLINE Right paired(Right first, Right second, i32 half) {
    return half == 0 ? (first & 0xFFFFU) | second << 16U : first >> 16U | (second & 0xFFFF0000U);
  }

  const XeAttentionParams& params_;
  const AttentionProblem& p_;
  const OwnRows& rows_;
};

}  // namespace foveal::oneapi::xe
