// Writes an item's result: straight out if it is a whole tile, or else as a part, to be merged by
// the last worker to arrive or by its cluster. The arithmetic warps run it.
#pragma once

#include "kernels/attention/decode/device/merge.h"
#include "kernels/attention/decode/device/values.h"
#include "tile/sm80/counter.h"
#include "tile/sm80/ptx/fences.h"

namespace foveal::cuda::decoding {

template <DecodeConfig kConfig>
class Result {
 public:
  FOVEAL_INLINE Result(const DecodeParams& params, const ItemSlot<kConfig>& slot)
      : params_(params), p_(params.problem), slot_(slot), item_(slot.item()) {}

  /// `unit` multiplies the values. The warps have exchanged their maxima and sums.
  FOVEAL_INLINE void write(const Values<kConfig>& values, float unit) const {
    if (item_.work.parts == 1) {
      if constexpr (kStagesResult) {
        write_staged(values, unit);
      } else {
        write_whole(values, unit);
      }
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
  /// A large tile's result is worth two more barriers, to be stored in whole lines.
  static constexpr bool kStagesResult =
      !kConfig.prefixed && kConfig.warps > 4 && kConfig.aligned_out != 0 &&
      bytes_of(kConfig.out) == 2 && kConfig.v_slices() <= kConfig.k_slices();

  FOVEAL_INLINE static SoftmaxPart softmax_of(int row) {
    SoftmaxPart softmax{Shared::bases()[row], 0};
#pragma unroll
    for (int warp = 0; warp < kConfig.key_warps(); ++warp) softmax.sum += Shared::sums(row)[warp];
    return softmax;
  }

  /// Calls visit(b, i, row) for each row that this lane holds channels of.
  template <class Visit>
  FOVEAL_INLINE void for_each_row(Visit visit) const {
    const int rows = item_.rows;
#pragma unroll
    for (int n = 0; n < 2 * Values<kConfig>::kRowBlocks; ++n) {
      const int row = row_of(n / 2, n);
      if (row < rows) visit(n / 2, n % 2, row);
    }
  }

  /// What a row's result is made of.
  struct Ending {
    float factor;  ///< Of its values.
    float prefix_weight;
    const float* prefix;

    /// A row with no key gives zeros, whatever the keys that it does not admit hold.
    FOVEAL_INLINE float operator()(int channel, float value) const {
      const float own = factor == 0 ? 0.0F : value * factor;
      return kConfig.prefixed ? fmaf(prefix_weight, prefix[channel], own) : own;
    }
  };

  /// `unit` multiplies the values.
  FOVEAL_INLINE Ending close(int row, SoftmaxPart keys, float unit, bool writes_lse) const {
    const DecodeRow& of = slot_.rows()[row];
    JoinedParts all{keys, 1, 0};
    if (kConfig.prefixed && item_.sequence.keys.begin > 0) {
      all = joined<FastMath>(keys, single_logit(slot_.prefix(row)[kConfig.v_dim]));
    }
    const ClosedRow closed = close_row<FastMath>(all.whole, kConfig.scores.sinks, of.sink);
    if (writes_lse && p_.lse) {
      static_cast<float*>(p_.lse.data)[of.lse_offset] = lse_of<FastMath>(closed.whole);
    }
    return {keys.sum == 0 ? 0.0F : unit * (of.v_scale * (all.kept * closed.factor)),
            all.added * closed.factor, slot_.prefix(row)};
  }

  FOVEAL_INLINE static u16 rounded(float result) {
    return static_cast<u16>(pack_pair<kConfig.out>(result, 0));
  }

  /// Of neighbouring channels. `channel` is a multiple of kWidth.
  template <int kWidth>
  FOVEAL_INLINE void store(i64 row_offset, int channel, const float (&values)[kWidth],
                           const Ending& ending) const {
    const auto at = [&](int i) { return ending(channel + i, values[i]); };
    const i64 stride = kConfig.aligned_out != 0 ? 1 : p_.out.dim;
    if constexpr (kWidth == 4 && kConfig.aligned_out != 0 && bytes_of(kConfig.out) == 2) {
      write_element(
          p_.out.data, (row_offset + channel) >> 2,
          uint2{pack_pair<kConfig.out>(at(0), at(1)), pack_pair<kConfig.out>(at(2), at(3))});
    } else {
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        const i64 index = row_offset + (channel + i) * stride;
        if constexpr (kConfig.out == Scalar::f32) {
          write_element(p_.out.data, index, at(i));
        } else {
          write_element(p_.out.data, index, rounded(at(i)));
        }
      }
    }
  }

  FOVEAL_INLINE void write_whole(const Values<kConfig>& values, float unit) const {
    for_each_row([&](int b, int i, int row) {
      const Ending ending = close(row, softmax_of(row), unit, threadIdx.x < 4);
      const i64 offset = slot_.rows()[row].out_offset;
      values.for_each_channel(
          b, i, [&](int channel, float value) { store(offset, channel, {value}, ending); });
    });
  }

  /// The result takes the place of the queries, and leaves from there.
  FOVEAL_INLINE void write_staged(const Values<kConfig>& values, float unit) const {
    constexpr ChunkedRows kRows = kConfig.q_rows();
    constexpr u32 kChunks = kConfig.v_dim / 8;
    float* const factors = Shared::corrections();
    if (const int row = threadIdx.x; row < item_.rows) {
      factors[row] = close(row, softmax_of(row), unit, true).factor;
    }
    Shared::sync();
    for_each_row([&](int b, int i, int row) {
      const Ending ending{factors[row]};
      values.for_each_channel(b, i, [&](int channel, float value) {
        shared_at<u16>(slot_.start() + kRows.offset(row, channel >> 3))[channel & 7] =
            rounded(ending(channel, value));
      });
    });
    Shared::sync();
#pragma unroll 4
    for (u32 n = threadIdx.x; n < item_.rows * kChunks; n += kThreads) {
      const int row = n / kChunks;
      const int chunk = n % kChunks;
      write_element(p_.out.data, (slot_.rows()[row].out_offset >> 3) + chunk,
                    *shared_at<uint4>(slot_.start() + kRows.offset(row, chunk)));
    }
  }

  FOVEAL_INLINE void write_part(const Values<kConfig>& values, float unit, float* part) const {
    for_each_row([&](int b, int i, int row) {
      float* to = part + row * kConfig.part_pitch();
      values.for_each_channel(b, i, [&](int channel, float value) { to[channel] = value * unit; });
    });
    // The whole sector, or L2 would fetch the rest of it from memory when it is read.
    if (const int row = threadIdx.x / 2; row < item_.rows) {
      const auto [maximum, sum] = softmax_of(row);
      float* to = part + row * kConfig.part_pitch() + kConfig.part_softmax();
      reinterpret_cast<float4*>(to)[threadIdx.x % 2] = {maximum, sum, maximum, sum};
    }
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
      store(slot_.rows()[row].out_offset, channel, merged.channels.values,
            close(row, merged.softmax, 1, channel == 0));
    };
  }

  FOVEAL_INLINE void merge_alone() const {
    merge_parts<kConfig, 4, /*kInCluster=*/false>(
        {static_cast<int>(threadIdx.x), kThreads, item_.rows}, item_.work.parts,
        [this](int part) { return stored_part(part); }, result_writer());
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
      return merge_parts<kConfig, kWidth, /*kInCluster=*/true>(
          share_of(place.rank, place.parts), place.parts, in_block, result_writer());
    }

    const auto of_cluster = [this](int cluster) { return stored_part(cluster * kSize); };
    const auto store_part = [&](int row, int channel, const auto& merged) {
      merged.store(of_cluster(place.index) + row * kConfig.part_pitch(), channel,
                   kConfig.part_softmax());
    };
#pragma unroll 1
    for (int index = place.rank; index < kSize; index += place.parts) {
      const MergeShare share = share_of(index, kSize);
      merge_in_batches<kConfig, kWidth, 1, kSize>(share, place.parts, in_block, store_part);
      if (arrives_last(item_.work.counter * kSize + index, place.count)) {
        merge_in_batches<kConfig, kWidth, 1, 2 * kSize>(share, place.count, of_cluster,
                                                        result_writer());
      }
    }
  }

  const DecodeParams& params_;
  const AttentionProblem& p_;
  const ItemSlot<kConfig>& slot_;
  const DecodeItem& item_;
};

}  // namespace foveal::cuda::decoding
