// A warpgroup's part of a tile that is split along k.
#pragma once

#include "kernels/matmul/hopper_weights/device/sums.h"
#include "tile/sm80/counter.h"

namespace foveal::cuda::weighing {

template <Config kConfig>
class Parts {
 public:
  FOVEAL_INLINE Parts(const SharedWork& work, const Job& job, int warpgroup)
      : work_(work), job_(job), warpgroup_(warpgroup) {}

  /// Before the steps, so that this trip to memory does not follow the last.
  FOVEAL_INLINE void prepare() const {
    if (job_.item.parts > 1 && thread_in_warpgroup() == 0) counter().start();
  }

  /// True for the last part to finish, whose `sums` are then the whole tile's. The order is fixed.
  FOVEAL_INLINE bool add_up(Sums<kConfig>& sums) const {
    constexpr int kQuads = Sums<kConfig>::kSize / 4;
    constexpr int kAtOnce = greater(8 / kQuads, 1);
    const WorkItem& item = job_.item;
    const int quads = kConfig.upright() ? kQuads : ceil_div(job_.at.rows, 8);
    const auto part = [&](int index) {
      return reinterpret_cast<float4*>(work_.parts) +
             (i64{item.slot(index)} * kInCluster + index_in_cluster()) * kQuads * 128 +
             thread_in_warpgroup();
    };
    float4* const own = part(item.part);
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      // Neighbours change places, so that each sum is kept in the other register bank than the
      // product that is added to it.
      if (i < quads)
        __stcg(own + 128 * i, {sums[4 * i + 1], sums[4 * i], sums[4 * i + 3], sums[4 * i + 2]});
    }
    warpgroup_barrier(warpgroup_).sync();
    if (!warpgroup_barrier(warpgroup_)
             .any(thread_in_warpgroup() == 0 && counter().arrive(item.parts)))
      return false;
    // The first two parts commute, so either can start the sum from its registers.
    const int kept = item.part <= 1 ? 1 : 0;
    if (kept == 0) sums.clear();
#pragma unroll 1
    for (int first = kept; first < item.parts; first += kAtOnce) {
#pragma unroll
      for (int i = 0; i < kAtOnce * kQuads; ++i) {
        const int index = first + i / kQuads == kept * item.part ? 0 : first + i / kQuads;
        const int quad = i % kQuads;
        const float4 more =
            index < item.parts && quad < quads ? __ldcg(part(index) + 128 * quad) : float4{};
        sums[4 * quad] += more.y;
        sums[4 * quad + 1] += more.x;
        sums[4 * quad + 2] += more.w;
        sums[4 * quad + 3] += more.z;
      }
    }
    return true;
  }

 private:
  static constexpr int kInCluster = kConfig.cluster * Config::kWarpgroups;

  FOVEAL_INLINE int index_in_cluster() const {
    return rank_of_block<kConfig>() * Config::kWarpgroups + warpgroup_;
  }
  FOVEAL_INLINE Counter counter() const {
    return {work_.counters + 1 + i64{job_.item.counter} * kInCluster + index_in_cluster(),
            work_.tag};
  }

  const SharedWork& work_;
  const Job& job_;
  int warpgroup_;
};

}  // namespace foveal::cuda::weighing
