// Writes an item's result: straight out if it is a whole tile, or else as a part, to be merged by
// the last worker to arrive or by its cluster. The arithmetic warps run it.
#pragma once

#include "cuda/device/kernels/decode/step.h"
#include "cuda/device/ptx/cluster_exchange.h"
#include "cuda/device/tile/counter.h"
#include "portable/softmax_merge.h"

namespace foveal::cuda::decoding {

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
      merge(32 * warp + lane_index(), kThreads * work.parts, [](int part) {
        return static_cast<const float*>(pointer_in_block(shared_memory, part));
      });
      cluster_sync_shared();  // No block exits while its part is being read.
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
      if (Shared::is_last()) merge(threadIdx.x, kThreads, part_at);
    }
  }

 private:
  using Shared = Exchange<kConfig>;
  static constexpr int kThreads = 32 * kConfig.warps;
  static constexpr int kSoftmaxAt = 16 * kConfig.v_slices();  ///< In a row of a part.
  static constexpr int kQuads = kConfig.v_dim / 4;

  /// Calls visit(b, i, row, softmax) for each row that this lane holds channels of.
  template <class Visit>
  FOVEAL_INLINE void for_each_row(Visit visit) const {
    const int rows = item_.rows;
#pragma unroll
    for (int n = 0; n < 2 * Values<kConfig>::kRowBlocks; ++n) {
      const int row = row_of(n / 2, n);
      if (row >= rows) continue;
      SoftmaxPart softmax{Shared::final_maxima()[row], 0};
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
  /// of several quads of channels if the parts are few, and else of many parts.
  template <class PartAt>
  FOVEAL_INLINE void merge(int first, int stride, PartAt part_at) const {
    constexpr int kLoads = kConfig.warps <= 4 ? 16 : 8;
    constexpr int kFewParts = kLoads / 4;
    constexpr int kQuadsAtOnce = lesser(4, ceil_div(kConfig.rows * kQuads, kThreads));
    if (item_.work.parts <= kFewParts) {
      merge_in_batches<kQuadsAtOnce, kFewParts>(first, stride, part_at);
    } else {
      merge_in_batches<1, kLoads>(first, stride, part_at);
    }
  }

  template <int kCount, int kParts, class PartAt>
  FOVEAL_INLINE void merge_in_batches(int first, int stride, PartAt part_at) const {
    const int quads = item_.rows * kQuads;
    const int parts = item_.work.parts;
#pragma unroll 1
    for (int start = first; start < quads; start += kCount * stride) {
      MergedQuad merged[kCount];
#pragma unroll 1
      for (int part = 0; part < parts; part += kParts) {
        float4 values[kCount][kParts];
        float2 softmaxes[kCount][kParts];
        // Loads past either end repeat the last, so that none is behind a branch.
#pragma unroll
        for (int n = 0; n < kCount * kParts; ++n) {
          const u32 quad = lesser(start + n / kParts * stride, quads - 1);
          const float* row =
              part_at(lesser(part + n % kParts, parts - 1)) + quad / kQuads * kConfig.part_pitch();
          values[n / kParts][n % kParts] = reinterpret_cast<const float4*>(row)[quad % kQuads];
          softmaxes[n / kParts][n % kParts] = *reinterpret_cast<const float2*>(row + kSoftmaxAt);
        }
#pragma unroll
        for (int i = 0; i < kCount; ++i) merged[i].join(values[i], softmaxes[i], parts - part);
      }
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        if (start + i * stride < quads) write_quad(start + i * stride, merged[i]);
      }
    }
  }

  struct MergedQuad {
    SoftmaxPart softmax;
    float4 sum{};

    /// Only the first `count` parts are new.
    template <int kParts>
    FOVEAL_INLINE void join(const float4 (&values)[kParts], const float2 (&softmaxes)[kParts],
                            int count) {
      const float before = softmax.maximum;
#pragma unroll
      for (const float2& part : softmaxes) softmax.maximum = fmaxf(softmax.maximum, part.x);
      const float kept = weight_under(softmax.maximum, before);
      softmax.sum *= kept;
      sum = {sum.x * kept, sum.y * kept, sum.z * kept, sum.w * kept};
#pragma unroll
      for (int i = 0; i < kParts; ++i) {
        const float weight = i < count ? weight_under(softmax.maximum, softmaxes[i].x) : 0.0F;
        softmax.sum += weight * softmaxes[i].y;
        sum = {sum.x + weight * values[i].x, sum.y + weight * values[i].y,
               sum.z + weight * values[i].z, sum.w + weight * values[i].w};
      }
    }
  };

  FOVEAL_INLINE void write_quad(u32 quad, const MergedQuad& merged) const {
    const DecodeRow& row = slot_.rows()[quad / kQuads];
    const int channel = 4 * (quad % kQuads);
    const float factor = close_row(row, merged.softmax, channel == 0);
    const i64 offset = row.out_offset;
    const float values[] = {merged.sum.x, merged.sum.y, merged.sum.z, merged.sum.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) store(offset, channel + i, values[i], factor);
  }

  const DecodeParams& params_;
  const AttentionProblem& p_;
  const ItemSlot<kConfig>& slot_;
  const DecodeItem& item_;
};

}  // namespace foveal::cuda::decoding
