// The scheduler's copy of a batch's lengths and offsets, in shared memory.
//
// It finds its first item from them while the earlier kernel, which may yet change them, still
// runs. If that kernel leaves them as they were copied, the item stands.
#pragma once

#include "kernels/attention/decode/device/shared.h"

namespace foveal::cuda::decoding {

/// One warp uses it.
template <DecodeConfig kConfig>
class Lengths {
 public:
  /// `given` lacks the arrays that the build does.
  FOVEAL_INLINE explicit Lengths(const AttentionProblem& given) : given_(given), copied_(given) {
    const int size = for_each_array([](Indices AttentionProblem::*, i32*, int) {});
    fits_ = kConfig.copied_lengths() > 0 && size <= kConfig.copied_lengths();
    if (!fits_) return;
    for_each_array([&](Indices AttentionProblem::*array, i32* copy, int /*count*/) {
      (copied_.*array).data = copy;
      (copied_.*array).row = 1;
      (copied_.*array).dtype = Scalar::i32;
    });
    refresh();
  }

  /// With the copies in place of the arrays, if they fit.
  FOVEAL_INLINE const AttentionProblem& problem() const { return copied_; }

  /// Reads the arrays again, and returns whether they may have changed.
  FOVEAL_INLINE bool refresh() const {
    if (!fits_) return true;
    bool changed = false;
    __syncwarp();
    for_each_array([&](Indices AttentionProblem::*array, i32* copy, int count) {
      changed |= update(copy, given_.*array, count);
    });
    __syncwarp();
    return __any_sync(kFullWarp, changed);
  }

 private:
  static constexpr DecodeLayout kAt{kConfig};

  /// Calls visit(array, copy, count) for each that is present, and returns the sum of the counts.
  template <class Visit>
  FOVEAL_INLINE int for_each_array(Visit visit) const {
    int size = 0;
    const auto one = [&](Indices AttentionProblem::*array, int count) {
      if (!(given_.*array)) return;
      visit(array, shared_at<i32>(kAt.lengths) + size, count);
      size += lesser(count, kConfig.copied_lengths() + 1);
    };
    one(&AttentionProblem::kv_lens, given_.batch);
    one(&AttentionProblem::cu_seqlens_q, given_.batch + 1);
    one(&AttentionProblem::cu_seqlens_k, given_.batch + 1);
    one(&AttentionProblem::kv_starts, given_.batch);
    one(&AttentionProblem::q_offsets, given_.batch);
    return size;
  }

  FOVEAL_INLINE static bool update(i32* copy, const Indices& array, int count) {
    constexpr int kBatch = 4;  // Loads in flight together.
    bool changed = false;
#pragma unroll 1
    for (int first = lane_index(); first < count; first += 32 * kBatch) {
      i32 values[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        // Every use clamps a value to a range within this one.
        values[i] = clamped_index(array, lesser(first + 32 * i, count - 1), -kOpen, kOpen);
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + 32 * i >= count) break;
        changed |= copy[first + 32 * i] != values[i];
        copy[first + 32 * i] = values[i];
      }
    }
    return changed;
  }

  const AttentionProblem& given_;
  AttentionProblem copied_;
  bool fits_;
};

}  // namespace foveal::cuda::decoding
