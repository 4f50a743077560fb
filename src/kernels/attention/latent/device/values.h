// The two warpgroups that each sum half of the values' channels, and write them.
#pragma once

#include "kernels/attention/latent/device/rings.h"
#include "kernels/attention/latent/device/rows.h"
#include "tile/sm90/product.h"

namespace foveal::cuda::latent {

template <Config kConfig>
class Summer {
 public:
  FOVEAL_INLINE Summer(const Params& params, int half) : params_(params), half_(half) {}

  FOVEAL_INLINE void run() {
    for_each_job<kConfig>([&](const Job& job, int steps) {
      pass_stage();  // The queries.
      for (auto& sums : sums_) sums.forget();
#pragma unroll 1
      for (int step = 0;;) {
        if constexpr (!kConfig.v_within_k) pass_stage();
        issue(/*follows=*/step > 0);
        wgmma_wait<1>();
        release_in_cluster<kConfig.cluster>(tails_);
        wgmma_wait<0>();
        for (auto& sums : sums_) sums.pin();
        if (++step == steps) break;
        release_in_cluster<kConfig.cluster>(ring_);
      }
      warp_uniform(job.item.parts) == 1 ? write_result(job) : store_part(job);
      release_in_cluster<kConfig.cluster>(ring_);
    });
  }

 private:
  using Shared = Rings<kConfig>;
  /// Of one product. Its operands must fit the registers that a thread starts with.
  static constexpr int kWidth = Config::kTailChannels;
  using Values = SharedTile<TileShape{kConfig.dtype, kWidth, Config::kKeys, true}>;

  FOVEAL_INLINE static int top() { return static_cast<int>(threadIdx.x / 32 % 4) * 16; }
  FOVEAL_INLINE const RowFactors& factors(int half) const {
    return Shared::factors(ring_.stage)[top() + lane_row(half)];
  }
  /// Which quarter of the channels a product takes. The tail goes first, to be free early.
  FOVEAL_INLINE int quarter(int product) const { return 2 * half_ + 1 - product; }
  FOVEAL_INLINE Values values(int product) const {
    return product == 0 && half_ == 1 ? Values{Shared::tail(tails_.stage).address}
                                      : Values{Shared::body(ring_.stage).address}[quarter(product)];
  }

  FOVEAL_INLINE void pass_stage() {
    ring_.advance();
    tails_.advance();
  }

  FOVEAL_INLINE void issue(bool follows) {
    Shared::weighed(ring_.stage).wait(ring_.parity);
    const float kept[2] = {factors(0).kept, factors(1).kept};
    if (follows && __any_sync(kFullWarp, kept[0] != 1 || kept[1] != 1)) {
      for (auto& sums : sums_) sums.scale_rows(kept);
    }
    for (auto& sums : sums_) sums.pin();
    wgmma_fence();
#pragma unroll
    for (int product = 0; product < 2; ++product) {
      multiply(sums_[product], Shared::rotary(ring_.stage), values(product), follows);
      wgmma_commit();
    }
  }

  /// Through the place of this warpgroup's last values.
  FOVEAL_INLINE void write_result(const Job& job) {
    const SharedTile<kConfig.shape(kWidth)> staging{values(1).address};
    const float closing[2] = {factors(0).closing, factors(1).closing};
    Shared::own_warps(2 + half_).sync();
#pragma unroll
    for (int product = 0; product < 2; ++product) {
      stage_rows<kConfig.out>(sums_[product], closing, staging, top());
      const Row row(params_, job, first_row_of_block<kConfig>() + top() + lane_index() % 16);
      u16* const to = row.in<u16>(params_.problem.out, job);
      write_staged_rows<kWidth / 8>(staging, top(),
                                    row.exists ? to + quarter(product) * kWidth : nullptr);
      __syncwarp();
    }
    fence_async_proxy();
  }

  FOVEAL_INLINE void store_part(const Job& job) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int row = first_row_of_block<kConfig>() + top() + lane_row(half);
      if (row >= job.rows) continue;
      float* const part = part_row(params_, job, job.item.part, row) + lane_column();
#pragma unroll
      for (int product = 0; product < 2; ++product) {
#pragma unroll
        for (int i = 2 * half; i < kWidth / 2; i += 4) {
          __stcg(reinterpret_cast<float2*>(part + quarter(product) * kWidth + column_of(i)),
                 {sums_[product].r[i], sums_[product].r[i + 1]});
        }
      }
    }
  }

  const Params& params_;
  int half_;
  typename Shared::StageRing ring_ = Shared::stages();
  typename Shared::TailRing tails_ = Shared::tails();
  Accumulator<kWidth> sums_[2];
};

}  // namespace foveal::cuda::latent
