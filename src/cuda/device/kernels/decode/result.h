// Writes an item's result: straight out if it is a whole tile, or else as a part, to be merged by
// the last worker to arrive or by its cluster. The arithmetic warps run it.
#pragma once

#include "cuda/device/kernels/decode/merge.h"
#include "cuda/device/kernels/decode/values.h"
#include "cuda/device/ptx/fences.h"
#include "cuda/device/tile/counter.h"

namespace foveal::cuda::decoding {

template <DecodeConfig kConfig>
class Result {
 public:
  FOVEAL_INLINE Result(const DecodeParams& params, const ItemSlot<kConfig>& slot)
      : params_(params), p_(params.problem), slot_(slot), item_(slot.item()) {}

  /// `unit` multiplies the values. The warps have exchanged their maxima and sums.
  FOVEAL_INLINE void write(const Values<kConfig>& values, float unit) const {
    if (item_.work.parts == 1) {
      write_whole(values, unit);
    } else if constexpr (kConfig.cluster_merge) {
      // The worker has no other item, so its ring is free. Its other warps have exited, or will.
      write_part(values, unit, shared_at<float>(0));
      cluster_sync_shared();
      merge_in_cluster();
      cluster_meet();  // No block exits while its part is being read.
    } else {
      write_part(values, unit, stored_part(item_.work.part));
      if (arrives_last(item_.work.counter, item_.work.parts)) merge_alone();
    }
  }

 private:
  using Shared = Exchange<kConfig>;
  static constexpr int kThreads = 32 * kConfig.warps;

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
        to[kConfig.part_softmax() + lane_row(0)] = lane_row(0) % 2 ? softmax.sum : softmax.maximum;
    });
  }

  FOVEAL_INLINE float* stored_part(int part) const {
    return params_.parts + i64{item_.work.slot(part)} * kConfig.part_floats();
  }

  FOVEAL_INLINE bool arrives_last(int counter, int total) const {
    Shared::sync();
    if (threadIdx.x == 0) {
      Shared::is_last() = Counter(params_.counters + counter, params_.counter_tag).arrive(total);
    }
    Shared::sync();
    return Shared::is_last();
  }

  FOVEAL_INLINE auto result_writer() const {
    return [this](int row, int channel, const auto& merged) {
      const DecodeRow& of = slot_.rows()[row];
      const float factor = close_row(of, merged.softmax, channel == 0);
      const i64 offset = of.out_offset;
#pragma unroll
      for (const float value : merged.channels.values) store(offset, channel++, value, factor);
    };
  }

  /// A thread loads several groups of channels at once if the parts are few, and else many parts.
  FOVEAL_INLINE void merge_alone() const {
    constexpr int kLoads = 16;
    constexpr int kFewParts = 4;
    constexpr int kGroups =
        lesser(kLoads / kFewParts, ceil_div(kConfig.rows * kConfig.v_dim, 4 * kThreads));
    const MergeShare share{static_cast<int>(threadIdx.x), kThreads, item_.rows};
    const int parts = item_.work.parts;
    const auto part_at = [this](int part) { return stored_part(part); };
    if (parts <= kFewParts) {
      merge_parts<kConfig, 4, kGroups, kFewParts>(share, parts, part_at, result_writer());
    } else {
      merge_parts<kConfig, 4, 1, kLoads>(share, parts, part_at, result_writer());
    }
  }

  /// The cluster's blocks each take a share of the channels. If the tile has more clusters, each
  /// share has a counter, and the last block to arrive on it merges that share of them all.
  FOVEAL_INLINE void merge_in_cluster() const {
    constexpr int kSize = ClusterPlace::kSize;
    constexpr int kWidth = kConfig.rows * kConfig.v_dim > kSize * kThreads ? 4 : 1;
    const ClusterPlace place(item_.work);
    const auto share_of = [this](int index, int shares) {
      const int warp = threadIdx.x / 32 * shares + index;
      return MergeShare{32 * warp + lane_index(), kThreads * shares, item_.rows};
    };
    const auto in_block = [](int rank) {
      return static_cast<const float*>(pointer_in_block(shared_memory, rank));
    };
    if (place.count == 1) {
      return merge_parts<kConfig, kWidth, 1, kSize>(share_of(place.rank, place.parts), place.parts,
                                                    in_block, result_writer());
    }

    const auto of_cluster = [this](int cluster) { return stored_part(cluster * kSize); };
    const auto store_part = [&](int row, int channel, const auto& merged) {
      merged.store(of_cluster(place.index) + row * kConfig.part_pitch(), channel,
                   kConfig.part_softmax());
    };
#pragma unroll 1
    for (int index = place.rank; index < kSize; index += place.parts) {
      const MergeShare share = share_of(index, kSize);
      merge_parts<kConfig, kWidth, 1, kSize>(share, place.parts, in_block, store_part);
      if (arrives_last(item_.work.counter * kSize + index, place.count)) {
        merge_parts<kConfig, kWidth, 1, 2 * kSize>(share, place.count, of_cluster, result_writer());
      }
    }
  }

  const DecodeParams& params_;
  const AttentionProblem& p_;
  const ItemSlot<kConfig>& slot_;
  const DecodeItem& item_;
};

}  // namespace foveal::cuda::decoding
