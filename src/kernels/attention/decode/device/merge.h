// Joins the parts of a tile, in order. It is all latency, so a thread keeps many loads in flight.
#pragma once

#include "kernels/attention/decode/device/softmax.h"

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

  /// Eight neighbouring channels fill the row's sector of (maximum, sum) pairs between them.
  FOVEAL_INLINE void store(float* row, int channel, int softmax_at) const {
    *reinterpret_cast<Channels*>(row + channel) = channels;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      row[softmax_at + channel % 8 + i] = (channel + i) % 2 == 0 ? softmax.base : softmax.sum;
    }
  }

  /// Only the first `count` parts are new.
  template <int kParts>
  FOVEAL_INLINE void join(const PartialChannels (&parts)[kParts], int count) {
    const float before = softmax.base;
#pragma unroll
    for (const auto& part : parts) softmax.base = fmaxf(softmax.base, part.softmax.base);
    const float kept = rebased<FastMath>(before, softmax.base);
    softmax.sum *= kept;
#pragma unroll
    for (float& value : channels.values) value *= kept;
#pragma unroll
    for (int i = 0; i < kParts; ++i) {
      // As a score of its own, so that a part with no key weighs nothing.
      const float weight = i < count ? weight_under(softmax.base, parts[i].softmax.base) : 0.0F;
      softmax.sum += weight * parts[i].softmax.sum;
#pragma unroll
      for (int c = 0; c < kWidth; ++c) channels.values[c] += weight * parts[i].channels.values[c];
    }
  }
};

/// A tile's channels, row after row, form groups. A thread takes every `stride`th from `first` on.
struct MergeShare {
  int first;
  int stride;
  int rows;
};

/// Calls finish(row, channel, merged) for each of the thread's groups of kWidth channels. It loads
/// kGroups of them from kParts parts at once.
template <DecodeConfig kConfig, int kWidth, int kGroups, int kParts, class PartAt, class Finish>
FOVEAL_INLINE void merge_in_batches(MergeShare share, int parts, PartAt part_at, Finish finish) {
  constexpr u32 kInRow = kConfig.v_dim / kWidth;
  const int groups = share.rows * kInRow;
#pragma unroll 1
  for (int start = share.first; start < groups; start += kGroups * share.stride) {
    PartialChannels<kWidth> merged[kGroups];
#pragma unroll 1
    for (int part = 0; part < parts; part += kParts) {
      PartialChannels<kWidth> loaded[kGroups][kParts];
      // Loads past either end repeat the last, so that none is behind a branch.
#pragma unroll
      for (int n = 0; n < kGroups * kParts; ++n) {
        const u32 group = lesser(start + n / kParts * share.stride, groups - 1);
        const float* row =
            part_at(lesser(part + n % kParts, parts - 1)) + group / kInRow * kConfig.part_pitch();
        loaded[n / kParts][n % kParts].load(row + group % kInRow * kWidth,
                                            row + kConfig.part_softmax());
      }
#pragma unroll
      for (int i = 0; i < kGroups; ++i) merged[i].join(loaded[i], parts - part);
    }
#pragma unroll
    for (int i = 0; i < kGroups; ++i) {
      const u32 group = start + i * share.stride;
      if (group < groups) finish(group / kInRow, group % kInRow * kWidth, merged[i]);
    }
  }
}

/// The same, by one block or, if kInCluster, by a block for each part. A thread loads several
/// groups at once if it has several and the parts are few.
template <DecodeConfig kConfig, int kWidth, bool kInCluster, class PartAt, class Finish>
FOVEAL_INLINE void merge_parts(MergeShare share, int parts, PartAt part_at, Finish finish) {
  constexpr int kLoads = 16;
  constexpr int kMany = kInCluster ? DecodeConfig::kCluster : kLoads;
  constexpr auto groups_for = [](int count) {
    const int threads = 32 * kConfig.warps * (kInCluster ? count : 1);
    return lesser(kLoads / count, ceil_div(kConfig.rows * kConfig.v_dim, kWidth * threads));
  };
  if (groups_for(2) > 4 && parts <= 2) {
    merge_in_batches<kConfig, kWidth, groups_for(2), 2>(share, parts, part_at, finish);
  } else if (kWidth > 1 && (parts <= 4 || (!kInCluster && kConfig.rows > 16))) {
    merge_in_batches<kConfig, kWidth, groups_for(4), 4>(share, parts, part_at, finish);
  } else {
    merge_in_batches<kConfig, kWidth, groups_for(kMany), kMany>(share, parts, part_at, finish);
  }
}

/// Where one part of a tile lies among the tile's clusters. Only the last cluster can have blocks
/// with no part, which have exited.
struct ClusterPlace {
  static constexpr int kSize = DecodeConfig::kCluster;

  int index;
  int count;
  int rank;
  int parts;  ///< In this cluster.

  FOVEAL_INLINE explicit ClusterPlace(const WorkItem& work)
      : index(work.part / kSize),
        count(ceil_div(work.parts, kSize)),
        rank(work.part % kSize),
        parts(lesser(work.parts - index * kSize, kSize)) {}
};

}  // namespace foveal::cuda::decoding
