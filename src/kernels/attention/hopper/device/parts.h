// Partial results of a computing warp's 16 rows: stored, and merged.
#pragma once

#include "kernels/attention/hopper/device/job.h"
#include "tile/sm80/softmax.h"

namespace foveal::cuda::prefill {

/// A warp's part in memory. It lies in register order, so that every access is a full line.
template <Config kConfig>
class Part {
 public:
  using Values = Accumulator<kConfig.v_dim>;

  FOVEAL_INLINE Part(void* parts, i64 slot, int warp)
      : lane_(static_cast<float4*>(parts) +
              (slot * kConfig.row_warps() + warp) * (kConfig.warp_part_bytes() / 16) +
              lane_index()) {}

  FOVEAL_INLINE void store(const Values& o, const OnlineSoftmax& softmax) const {
    lane_[0] = {softmax.base[0], softmax.base[1], softmax.sum[0], softmax.sum[1]};
#pragma unroll
    for (int i = 0; i < o.kSize; i += 4) {
      lane_[32 + 8 * i] = {o.r[i], o.r[i + 1], o.r[i + 2], o.r[i + 3]};
    }
  }

  FOVEAL_INLINE void add_to(Values& o, OnlineSoftmax& softmax, float unit) const {
    const float4 state = lane_[0];
    float kept[2];
    float added[2];
    softmax.absorb({{state.x, state.y}, {state.z, state.w}}, unit, kept, added);
#pragma unroll
    for (int i = 0; i < o.kSize; i += 4) {
      // ptxas would start all the loads at once, and spill.
      if (i > 0 && i % kSpareRegisters == 0) keep_order();
      const float4 v = lane_[32 + 8 * i];
      o.r[i] = fmaf(v.x, added[0], o.r[i] * kept[0]);
      o.r[i + 1] = fmaf(v.y, added[0], o.r[i + 1] * kept[0]);
      o.r[i + 2] = fmaf(v.z, added[1], o.r[i + 2] * kept[1]);
      o.r[i + 3] = fmaf(v.w, added[1], o.r[i + 3] * kept[1]);
    }
  }

 private:
  static constexpr int kSpareRegisters =
      greater(kConfig.consumer_registers() - Values::kSize - 56, 8) / 8 * 8;

  float4* lane_;
};

/// How one warp's rows of a split tile come together. The sum starts from a leading part, and takes
/// the others in order, whoever does the adding. The leader does it if the others are in on time,
/// and then never stores its own part. If they are not, the last to arrive does.
template <Config kConfig>
class Merge {
 public:
  using Values = Accumulator<kConfig.v_dim>;

  FOVEAL_INLINE Merge(const Params& params, const Job& job, int warp)
      : params_(params),
        item_(job.item),
        warp_(warp),
        has_rows_(__any_sync(kFullWarp, row_of(params, job, warp, 0).exists)),
        own_(warp_uniform(job.item.part)),
        parts_(warp_uniform(job.item.parts)),
        // Warps have different leaders, so that no one SM reads all the parts. Under Stream-K a
        // tile's last part is the first work of its worker, and is done long before the others.
        leader_(warp % (params.partition.splits.value > 1 ? parts_ : parts_ - 1)) {}

  /// Hands in this part. Returns true if the merge fell to it: then the arguments hold the sum.
  FOVEAL_INLINE bool join(Values& o, OnlineSoftmax& softmax, float unit, bool idle) const {
    const bool has_leader = leads(idle);
    if (!has_leader) {
      if (!arrives_last(o, softmax)) return false;
      o.fill(-0.0F);  // Adding the leader to this changes none of its bits.
      softmax.reset();
    }
#pragma unroll 1
    for (int i = has_leader ? 1 : 0; has_rows_ && i < parts_; ++i) {
      part(i == 0 ? leader_ : i > leader_ ? i : i - 1).add_to(o, softmax, unit);
    }
    return true;
  }

 private:
  /// Whether this is the leader and has the others' parts. An idle one gives them a little time.
  FOVEAL_INLINE bool leads(bool idle) const {
    constexpr int kMostLooks = 32;  // Each waits for L2. The others may not even be running.
    if (own_ != leader_) return false;
#pragma unroll 1
    for (int looks = idle ? kMostLooks : 1; looks > 0; --looks) {
      const bool all_in = lane_index() == 0 && counter().arrive_if_last(parts_);
      __syncwarp();
      if (__any_sync(kFullWarp, all_in)) return true;
    }
    return false;
  }

  /// Stores this part, and says whether all the others are in already.
  FOVEAL_INLINE bool arrives_last(const Values& o, const OnlineSoftmax& softmax) const {
    if (has_rows_) part(own_).store(o, softmax);
    __syncwarp();
    const bool last = lane_index() == 0 && counter().arrive(parts_);
    __syncwarp();
    return __any_sync(kFullWarp, last);
  }

  FOVEAL_INLINE Counter counter() const { return merge_counter<kConfig>(params_, item_, warp_); }
  FOVEAL_INLINE Part<kConfig> part(int index) const {
    return {params_.parts, item_.slot(index), warp_};
  }

  const Params& params_;
  const WorkItem& item_;
  int warp_;
  bool has_rows_;
  int own_;
  int parts_;
  int leader_;
};

}  // namespace foveal::cuda::prefill
