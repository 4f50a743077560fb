// An e4m3 product is truncated to about 14 bits of the running sum, which biases a long one. So now
// and then a warp moves the sum's leading bits to shared memory, as bf16. The rest stays in the
// accumulator, so nothing is lost.
#pragma once

#include "kernels/attention/hopper/device/rings.h"
#include "tile/sm80/softmax.h"

namespace foveal::cuda::prefill {

template <Config kConfig>
class Carry {
 public:
  using Values = Accumulator<kConfig.v_dim>;

  FOVEAL_INLINE Carry(const Rings<kConfig>& rings, int warp) : rings_(rings), warp_(warp) {}

  /// The warp's last result has left its rows of the staging tile.
  FOVEAL_INLINE void start() { count_ = 0; }

  /// How many of `steps` will be left at the next carry. The README has the error.
  [[nodiscard]] FOVEAL_INLINE int due_at(int steps) const {
    return kConfig.is_e4m3() ? greater(steps - (count_ < 2 ? 2048 : 4096) / kConfig.keys, 0) : 0;
  }

  /// It moves more than the accumulator has, so that a sum which goes on as before passes through
  /// zero, and can run twice as long. But the first keys, the latest, often outweigh the rest.
  FOVEAL_INLINE void take(Values& o, const OnlineSoftmax& softmax, float unit) {
    const float ahead = count_ > 0 ? 0.5F : 0.0F;
    const float worth[2] = {worth_of(0, softmax, unit), worth_of(1, softmax, unit)};
#pragma unroll
    for (int i = 0; i < o.kSize; i += 8) {
      uint4 stored = {};
      if (count_ > 0) stored = at(i);
      u32 pairs[4] = {stored.x, stored.y, stored.z, stored.w};
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        float* const own = o.r + i + 2 * j;
        const float2 sum = added(own, pairs[j], worth[j % 2]);
        pairs[j] = pack_pair<Scalar::bf16>(fmaf(own[0], ahead, sum.x), fmaf(own[1], ahead, sum.y));
        const float2 moved = unpack_pair<Scalar::bf16>(pairs[j]);
        own[0] = sum.x - moved.x;
        own[1] = sum.y - moved.y;
      }
      at(i) = {pairs[0], pairs[1], pairs[2], pairs[3]};
    }
    base_[0] = softmax.base[0];
    base_[1] = softmax.base[1];
    ++count_;
  }

  /// Makes `o` the whole sum.
  FOVEAL_INLINE void give_back(Values& o, const OnlineSoftmax& softmax, float unit) const {
    if (!kConfig.is_e4m3() || count_ == 0) return;
    const float worth[2] = {worth_of(0, softmax, unit), worth_of(1, softmax, unit)};
#pragma unroll
    for (int i = 0; i < o.kSize; i += 8) {
      const uint4 stored = at(i);
      const u32 pairs[4] = {stored.x, stored.y, stored.z, stored.w};
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        float* const own = o.r + i + 2 * j;
        const float2 sum = added(own, pairs[j], worth[j % 2]);
        own[0] = sum.x;
        own[1] = sum.y;
      }
    }
    __syncwarp();
  }

 private:
  FOVEAL_INLINE float worth_of(int half, const OnlineSoftmax& softmax, float unit) const {
    return count_ > 0 ? rebased<FastMath>(base_[half], softmax.base[half], unit) : 0.0F;
  }

  FOVEAL_INLINE static float2 added(const float* own, u32 pair, float worth) {
    const float2 moved = unpack_pair<Scalar::bf16>(pair);
    return {fmaf(moved.x, worth, own[0]), fmaf(moved.y, worth, own[1])};
  }

  /// Where registers i to i + 7 go: in the rows through which this warp's result will leave.
  FOVEAL_INLINE uint4& at(int i) const {
    const u32 rows = rings_.staging(warp_ / 4, 0).row_address(i / 32, warp_ % 4 * 16);
    return rings_.template at<uint4>(rows + (i % 32 * 4 + lane_index()) * 16);
  }

  const Rings<kConfig>& rings_;
  int warp_;
  int count_ = 0;  ///< Of this job's carries.
  float base_[2];  ///< Of the part in shared memory.
};

}  // namespace foveal::cuda::prefill
