// Quantised and grouped products on mma.sync and cp.async.
//
// The product is formed transposed: the weights are the instruction's 16 rows, and 8 rows of a are
// its columns. So each weight is widened once, in the registers of the one warp that needs it.
#pragma once

#include "kernels/matmul/ampere_weights/device/result.h"
#include "kernels/matmul/ampere_weights/device/scales.h"
#include "tile/sm80/work.h"

namespace foveal::cuda {
namespace weights {

template <Config kConfig>
class Patch {
 public:
  using Slot = Part<Config::kThreads, kConfig.part_floats()>;

  FOVEAL_INLINE Patch(const AmpereWeightsParams& params, const GroupTile& at, char* shared)
      : p_(params.problem), at_(at), shared_(shared) {}

  FOVEAL_INLINE void multiply(Range steps) {
    if (steps.size() == 0) return;
    const Inputs<kConfig> a(p_, at_);
    const Weights<kConfig> b(p_, at_.tile);
    ScaleCarrier<kConfig> carrier(p_, at_);
    const auto load = [&](int step, int stage) {
      if (step < steps.end) {
        a.load(a_stage(stage), step * kDepth);
        b.load(b_stage(stage), step * kDepth);
      }
      commit_copies();
    };
#pragma unroll 1
    for (int stage = 0; stage < kConfig.stages - 1; ++stage) load(steps.begin + stage, stage);
    carrier.fetch(steps.begin * kDepth);
    carrier.post(scales(steps.begin));

    int stage = 0;
    int free_stage = kConfig.stages - 1;
#pragma unroll 1
    for (int step = steps.begin; step < steps.end; ++step) {
      wait_for_copies<kConfig.stages - 2>();
      __syncthreads();
      carrier.fetch((step + 1) * kDepth);
      load(step + kConfig.stages - 1, free_stage);
#pragma unroll
      for (int group = 0; group < kConfig.groups(); ++group) add_group(stage, group, scales(step));
      carrier.post(scales(step + 1));
      free_stage = stage;
      stage = stage + 1 == kConfig.stages ? 0 : stage + 1;
    }
  }

  FOVEAL_INLINE void clear() { sums_ = {}; }

  /// Those of the blocks that have rows.
  template <class Visit>
  FOVEAL_INLINE void for_own_pairs(Visit visit) {
#pragma unroll
    for (int i = 0; i < 8 * kBlocks; i += 2) {
      if (i / 8 * 8 < at_.rows) visit(i, sums_.r[i / 8][i / 4 % 2] + i % 4);
    }
  }

  FOVEAL_INLINE void write() {
    auto* const staged = reinterpret_cast<float*>(shared_);
    for_each_sum([&](int strip, int block, int i) {
      staged[row_of(block, i) * Config::kResultPitch + column_of(strip, i / 2)] =
          sums_.r[block][strip][i];
    });
    __syncthreads();
    write_tile<kConfig>(p_, at_, staged);
  }

 private:
  static constexpr int kDepth = kConfig.depth();
  static constexpr int kBlocks = kConfig.rows / 8;

  /// By block of 8 rows, and by strip.
  struct Sums {
    float r[kBlocks][2][4];
  };

  FOVEAL_INLINE static int own_strip(int strip) {
    return static_cast<int>(threadIdx.x / Warp::kLanes) * 2 + strip;
  }
  FOVEAL_INLINE static int column_of(int strip, int half) {
    return 16 * own_strip(strip) + Weights<kConfig>::lane_column(half);
  }
  FOVEAL_INLINE static int row_of(int block, int i) { return 8 * block + lane_column() + i % 2; }

  FOVEAL_INLINE char* a_stage(int stage) const { return shared_ + stage * kConfig.stage_bytes(); }
  FOVEAL_INLINE char* b_stage(int stage) const { return a_stage(stage) + kConfig.a_bytes(); }
  FOVEAL_INLINE PostedScales<kConfig>& scales(int step) const {
    return *reinterpret_cast<PostedScales<kConfig>*>(a_stage(kConfig.stages) +
                                                     (step & 1) * kConfig.scale_bytes());
  }

  template <class Visit>
  FOVEAL_INLINE static void for_each_sum(Visit visit) {
#pragma unroll
    for (int i = 0; i < 8 * kBlocks; ++i) visit(i / 4 % 2, i / 8, i % 4);
  }

  /// The stored values are multiplied exactly, and the scales go on the group's sums.
  FOVEAL_INLINE void add_group(int stage, int group, const PostedScales<kConfig>& posted) {
    if constexpr (kConfig.scales_groups()) {
      Sums unscaled{};
      add_products(unscaled, stage, group, posted);
      for_each_sum([&](int strip, int block, int i) {
        float scale = 1;
        if constexpr (kConfig.b_scale != Scalar::none)
          scale = posted.b[group][column_of(strip, i / 2)];
        if constexpr (kConfig.a_scale != Scalar::none) scale *= posted.a[row_of(block, i)];
        sums_.r[block][strip][i] += scale * unscaled.r[block][strip][i];
      });
    } else {
      add_products(sums_, stage, group, posted);
    }
  }

  FOVEAL_INLINE void add_products(Sums& sums, int stage, int group,
                                  const PostedScales<kConfig>& posted) const {
    constexpr int kSlices = kConfig.group / Config::kSlice;
    u32 zeros[2][2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      zeros[i / 2][i % 2] = kConfig.has_zeros != 0
                                ? posted.zeros[group][column_of(i / 2, i % 2)]
                                : Codes<kConfig.products()>::zero_pair(Packing::kDefaultZero);
    }
#pragma unroll
    for (int slice = group * kSlices; slice < (group + 1) * kSlices; ++slice) {
      Slice w[2][2];
#pragma unroll
      for (int strip = 0; strip < 2; ++strip) {
        Weights<kConfig>::read(w[strip], b_stage(stage), own_strip(strip), slice, zeros[strip]);
      }
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        const Slice x = Inputs<kConfig>::read(a_stage(stage), 8 * block, slice);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const int strip = i % 2;
          const int at = i / 2 * 2;
          const u32 left[4] = {w[strip][0].pairs[at], w[strip][1].pairs[at],
                               w[strip][0].pairs[at + 1], w[strip][1].pairs[at + 1]};
          mma_16x8x16<kConfig.products()>(sums.r[block][strip], left, x.pairs[at], x.pairs[at + 1]);
        }
      }
    }
  }

  const MatmulProblem& p_;
  const GroupTile& at_;
  char* shared_;
  Sums sums_{};
};

}  // namespace weights

template <AmpereWeightsConfig kConfig>
FOVEAL_INLINE void ampere_weights(const AmpereWeightsParams& params) {
  extern __shared__ __align__(128) char shared[];
  const BatchOrGroupTiles tiles(params.problem, params.tiling);
  for_each_item(params.work, tiles, [&](const WorkItem& item, const GroupTile& at) {
    if (at.rows == 0) return;
    weights::Patch<kConfig> patch(params, at, shared);
    patch.multiply(item.steps);
    if (item.parts > 1 && !add_up_parts(params.work, item, patch)) return;
    __syncthreads();
    patch.write();
  });
  if (params.problem.offsets) {
    tend_groups<WarpLanes>(params.problem, blockIdx.x * 4 + threadIdx.x / 32, gridDim.x * 4);
  }
}

}  // namespace foveal::cuda
