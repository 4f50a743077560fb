// Writes an item's result: straight out if it is a whole tile, or else as a part, to be merged by
// the last worker to arrive or by its cluster. The arithmetic warps run it.
#pragma once

#include "cuda/device/kernels/decode/values.h"
#include "cuda/device/ptx/fences.h"
#include "cuda/device/tile/counter.h"
#include "portable/softmax_merge.h"

namespace foveal::cuda::decoding {

/// Neighbouring channels of one row, summed over some keys and not yet normalised.
template <int kWidth>
struct PartialChannels {
  struct alignas(4 * kWidth) Channels {
    float values[kWidth];
  };

  Channels channels{};
  SoftmaxPart softmax;

  FOVEAL_INLINE void load(const float* values, const float* maximum_and_sum) {
    channels = *reinterpret_cast<const Channels*>(values);
    const float2 pair = *reinterpret_cast<const float2*>(maximum_and_sum);
    softmax = {pair.x, pair.y};
  }

  /// Only the first `count` parts are new.
  template <int kParts>
  FOVEAL_INLINE void join(const PartialChannels (&parts)[kParts], int count) {
    const float before = softmax.maximum;
#pragma unroll
    for (const auto& part : parts) softmax.maximum = fmaxf(softmax.maximum, part.softmax.maximum);
    const float kept = weight_under(softmax.maximum, before);
    softmax.sum *= kept;
#pragma unroll
    for (float& value : channels.values) value *= kept;
#pragma unroll
    for (int i = 0; i < kParts; ++i) {
      const float weight =
          i < count ? weight_under(softmax.maximum, parts[i].softmax.maximum) : 0.0F;
      softmax.sum += weight * parts[i].softmax.sum;
#pragma unroll
      for (int c = 0; c < kWidth; ++c) channels.values[c] += weight * parts[i].channels.values[c];
    }
  }
};

template <DecodeConfig kConfig>
class Result {
 public:
  FOVEAL_INLINE Result(const DecodeParams& params, const ItemSlot<kConfig>& slot)
      : params_(params), p_(params.problem), slot_(slot), item_(slot.item()) {}

  /// `unit` multiplies the values. The warps have exchanged their maxima and sums.
  FOVEAL_INLINE void write(const Values<kConfig>& values, float unit) const {
    const WorkItem work = item_.work;
    if (work.parts == 1) {
      write_whole(values, unit);
    } else if constexpr (kConfig.cluster_merge) {
      // The worker has no other item, so its ring is free. Its other warps have exited, or will.
      write_part(values, unit, shared_at<float>(0));
      cluster_sync_shared();
      const int warp = threadIdx.x / 32 * work.parts + work.part;
      merge_in_batches<1, 1, 8>(32 * warp + lane_index(), kThreads * work.parts, [](int part) {
        return static_cast<const float*>(pointer_in_block(shared_memory, part));
      });
      cluster_meet();  // No block exits while its part is being read.
    } else {
      const auto part_at = [&](int part) {
        return params_.parts + i64{work.slot(part)} * kConfig.part_floats();
      };
      write_part(values, unit, part_at(work.part));
      Shared::sync();
      if (threadIdx.x == 0) {
        Shared::is_last() =
            Counter(params_.counters + work.counter, params_.counter_tag).arrive(work.parts);
      }
      Shared::sync();
      if (Shared::is_last()) merge(part_at);
    }
  }

 private:
  using Shared = Exchange<kConfig>;
  static constexpr int kThreads = 32 * kConfig.warps;
  static constexpr int kSoftmaxAt = 16 * kConfig.v_slices();  ///< In a row of a part.

  /// Calls visit(b, i, row, softmax) for each row that this lane holds channels of.
  template <class Visit>
  FOVEAL_INLINE void for_each_row(Visit visit) const {
    const int rows = item_.rows;
#pragma unroll
    for (int n = 0; n < 2 * Values<kConfig>::kRowBlocks; ++n) {
      const int row = row_of(n / 2, n);
      if (row >= rows) continue;
      SoftmaxPart softmax{Shared::bases()[row], 0};
#pragma unroll
      for (int warp = 0; warp < kConfig.key_warps(); ++warp) softmax.sum += Shared::sums(row)[warp];
      visit(n / 2, n % 2, row, softmax);
    }
  }

  /// Adds the sink, and returns what turns the row's values into its result.
  FOVEAL_INLINE float close_row(const DecodeRow& row, SoftmaxPart keys, bool writes_lse) const {
    SoftmaxPart whole = keys;
    float share = 1;
    if constexpr (kConfig.sinks) {
      whole.maximum = fmaxf(keys.maximum, row.sink);
      share = weight_under(whole.maximum, keys.maximum);
      whole.sum = keys.sum * share + weight_under(whole.maximum, row.sink);
    }
    if (writes_lse && p_.lse) {
      static_cast<float*>(p_.lse.data)[row.lse_offset] =
          whole.maximum + kLn2 * fast_log2(whole.sum);
    }
    return keys.sum == 0 ? 0.0F : row.v_scale * share * fast_reciprocal(whole.sum);
  }

  /// A row with no key gives zeros, whatever the keys that it does not admit hold.
  FOVEAL_INLINE void store(i64 row_offset, int channel, float value, float factor) const {
    const i64 index = row_offset + channel * p_.out.dim;
    const float result = factor == 0 ? 0.0F : value * factor;
    if constexpr (kConfig.out == Scalar::f32) {
      static_cast<float*>(p_.out.data)[index] = result;
    } else {
      static_cast<u16*>(p_.out.data)[index] = static_cast<u16>(pack_pair<kConfig.out>(result, 0));
    }
  }

  FOVEAL_INLINE void write_whole(const Values<kConfig>& values, float unit) const {
    for_each_row([&](int b, int i, int row, SoftmaxPart softmax) {
      const DecodeRow& of = slot_.rows()[row];
      const float factor = unit * close_row(of, softmax, threadIdx.x < 4);
      const i64 offset = of.out_offset;
      values.for_each_channel(
          b, i, [&](int channel, float value) { store(offset, channel, value, factor); });
    });
  }

  FOVEAL_INLINE void write_part(const Values<kConfig>& values, float unit, float* part) const {
    for_each_row([&](int b, int i, int row, SoftmaxPart softmax) {
      float* to = part + row * kConfig.part_pitch();
      values.for_each_channel(b, i, [&](int channel, float value) { to[channel] = value * unit; });
      // The whole sector, or L2 would fetch the rest of it from memory when it is read.
      if (threadIdx.x < 32)
        to[kSoftmaxAt + lane_row(0)] = lane_row(0) % 2 ? softmax.sum : softmax.maximum;
    });
  }

  /// A merge is all latency, so a thread keeps as many loads in flight as its registers hold:
  /// of several groups of channels if the parts are few, and else of many parts.
  template <class PartAt>
  FOVEAL_INLINE void merge(PartAt part_at) const {
    constexpr int kLoads = 16;
    constexpr int kFewParts = 4;
    constexpr int kGroups =
        lesser(kLoads / kFewParts, ceil_div(kConfig.rows * kConfig.v_dim, 4 * kThreads));
    if (item_.work.parts <= kFewParts) {
      merge_in_batches<4, kGroups, kFewParts>(threadIdx.x, kThreads, part_at);
    } else {
      merge_in_batches<4, 1, kLoads>(threadIdx.x, kThreads, part_at);
    }
  }

  /// The tile's channels, row after row, form groups of kWidth. This thread takes every `stride`th
  /// from `first` on, and loads kGroups of them from kParts parts at once.
  template <int kWidth, int kGroups, int kParts, class PartAt>
  FOVEAL_INLINE void merge_in_batches(int first, int stride, PartAt part_at) const {
    constexpr u32 kInRow = kConfig.v_dim / kWidth;
    const int groups = item_.rows * kInRow;
    const int parts = item_.work.parts;
#pragma unroll 1
    for (int start = first; start < groups; start += kGroups * stride) {
      PartialChannels<kWidth> merged[kGroups];
#pragma unroll 1
      for (int part = 0; part < parts; part += kParts) {
        PartialChannels<kWidth> loaded[kGroups][kParts];
        // Loads past either end repeat the last, so that none is behind a branch.
#pragma unroll
        for (int n = 0; n < kGroups * kParts; ++n) {
          const u32 group = lesser(start + n / kParts * stride, groups - 1);
          const float* row =
              part_at(lesser(part + n % kParts, parts - 1)) + group / kInRow * kConfig.part_pitch();
          loaded[n / kParts][n % kParts].load(row + group % kInRow * kWidth, row + kSoftmaxAt);
        }
#pragma unroll
        for (int i = 0; i < kGroups; ++i) merged[i].join(loaded[i], parts - part);
      }
#pragma unroll
      for (int i = 0; i < kGroups; ++i) {
        const u32 group = start + i * stride;
        if (group < groups) write_merged(group / kInRow, group % kInRow * kWidth, merged[i]);
      }
    }
  }

  template <int kWidth>
  FOVEAL_INLINE void write_merged(int row, int channel,
                                  const PartialChannels<kWidth>& merged) const {
    const DecodeRow& of = slot_.rows()[row];
    const float factor = close_row(of, merged.softmax, channel == 0);
    const i64 offset = of.out_offset;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) store(offset, channel + i, merged.channels.values[i], factor);
  }

  const DecodeParams& params_;
  const AttentionProblem& p_;
  const ItemSlot<kConfig>& slot_;
  const DecodeItem& item_;
};

}  // namespace foveal::cuda::decoding
