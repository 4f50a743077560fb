// A warpgroup's part of a tile that is split along k.
#pragma once

#include "kernels/matmul/hopper_weights/device/sums.h"
#include "tile/sm80/counter.h"
#include "tile/sm90/layers.h"

namespace foveal::cuda::weighing {

template <Config kConfig>
class Parts {
 public:
  FOVEAL_INLINE Parts(const Params& params, const Job& job, int warpgroup)
      : params_(params), job_(job), item_(job.item), warpgroup_(warpgroup) {}

  /// Before the steps, so that this trip to memory does not follow the last.
  FOVEAL_INLINE void prepare() const {
    if (kConfig.layers == 1 && item_.parts > 1 && thread_in_warpgroup() == 0) counter().start();
  }

  /// True for the one part whose `sums` are then the whole tile's. The order is fixed.
  FOVEAL_INLINE bool add_up(Sums<kConfig>& sums) const {
    if constexpr (kConfig.layers > 1) {
      const Layers<kConfig.layers, 1, Sums<kConfig>::kSize> layers{Rings<kConfig>::a(0).address,
                                                                   Rings<kConfig>::deliveries()};
      return layers.merge(warpgroup_, [&](int i) -> float& { return sums[i]; });
    } else {
      if (warp_uniform(item_.parts) == 1) return true;
      if (!leads() && !arrives_last(sums)) return false;
      add_others(sums);
      return true;
    }
  }

 private:
  static constexpr int kInCluster = kConfig.cluster * Config::kWarpgroups;
  static constexpr int kQuads = Sums<kConfig>::kSize / 4;

  /// ptxas must see that the warp stays together, or the steps lose their uniform registers.
  FOVEAL_INLINE bool shared_with_all(bool of_first_thread) const {
    return __any_sync(kFullWarp, warpgroup_barrier(warpgroup_).any(of_first_thread));
  }

  /// Whether this is the first part and the others are in, so that it need not be stored.
  FOVEAL_INLINE bool leads() const {
#pragma unroll 1
    for (int looks = warp_uniform(item_.part) == 0 ? params_.looks : 0; looks > 0; --looks) {
      if (shared_with_all(thread_in_warpgroup() == 0 && counter().arrive_if_last(item_.parts)))
        return true;
    }
    return false;
  }

  /// Stores this part, and says whether all the others are in already.
  FOVEAL_INLINE bool arrives_last(Sums<kConfig>& sums) const {
    float4* const own = stored(item_.part);
    const int quads = used_quads();
#pragma unroll
    for (int i = 0; i < kQuads; ++i) {
      // Neighbours change places, so that each sum is kept in the other register bank than the
      // product that is added to it.
      if (i < quads)
        __stcg(own + 128 * i, {sums[4 * i + 1], sums[4 * i], sums[4 * i + 3], sums[4 * i + 2]});
    }
    warpgroup_barrier(warpgroup_).sync();
    return shared_with_all(thread_in_warpgroup() == 0 && counter().arrive(item_.parts));
  }

  FOVEAL_INLINE void add_others(Sums<kConfig>& sums) const {
    constexpr int kAtOnce = greater(8 / kQuads, 1);
    const int quads = used_quads();
    // The first two parts commute, so either can start the sum from its registers.
    const int kept = item_.part <= 1 ? 1 : 0;
    if (kept == 0) sums.clear();
#pragma unroll 1
    for (int first = kept; first < item_.parts; first += kAtOnce) {
#pragma unroll
      for (int i = 0; i < kAtOnce * kQuads; ++i) {
        const int index = first + i / kQuads == kept * item_.part ? 0 : first + i / kQuads;
        const int quad = i % kQuads;
        const float4 more =
            index < item_.parts && quad < quads ? __ldcg(stored(index) + 128 * quad) : float4{};
        sums[4 * quad] += more.y;
        sums[4 * quad + 1] += more.x;
        sums[4 * quad + 2] += more.w;
        sums[4 * quad + 3] += more.z;
      }
    }
  }

  FOVEAL_INLINE int used_quads() const {
    return kConfig.upright() ? kQuads : ceil_div(job_.at.rows, 8);
  }
  FOVEAL_INLINE int index_in_cluster() const {
    return rank_of_block<kConfig>() * Config::kWarpgroups + warpgroup_;
  }
  FOVEAL_INLINE float4* stored(int part) const {
    return reinterpret_cast<float4*>(params_.work.parts) +
           (i64{item_.slot(part)} * kInCluster + index_in_cluster()) * kQuads * 128 +
           thread_in_warpgroup();
  }
  FOVEAL_INLINE Counter counter() const {
    return {params_.work.counters + 1 + i64{item_.counter} * kInCluster + index_in_cluster(),
            params_.work.tag};
  }

  const Params& params_;
  const Job& job_;
  const WorkItem& item_;
  int warpgroup_;
};

}  // namespace foveal::cuda::weighing
