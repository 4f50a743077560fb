// The scales that change along the depth. Each thread fetches one column's and one row's, a step
// ahead, and posts them in shared memory when the step's products have hidden the wait.
#pragma once

#include "kernels/matmul/ampere_weights/device/operands.h"

namespace foveal::cuda::weights {

template <Config kConfig>
struct PostedScales {
  float b[kConfig.groups()][Config::kColumns];
  u32 zeros[kConfig.groups()][Config::kColumns];
  float a[kConfig.rows];
};

/// Past the edges it takes the nearest scale, which then meets only zeros or unused results.
template <Config kConfig>
class ScaleCarrier {
 public:
  FOVEAL_INLINE ScaleCarrier(const MatmulProblem& p, const GroupTile& at) : p_(p) {
    const MatmulTile& tile = at.tile;
    const int own = static_cast<int>(threadIdx.x);
    const int column = lesser(TileColumns<kConfig>{p, tile.column}.of(own), p.n - 1);
    b_start_ = scale_offset(p.b_scale, p.b_blocks, tile.outer, tile.inner, 0, column);
    zero_start_ = scale_offset(p.b_zero, p.b_blocks, tile.outer, tile.inner, 0, column);
    a_start_ = scale_offset(p.a_scale, p.a_blocks, tile.outer, tile.inner,
                            tile.row + lesser(own, at.rows - 1), 0);
  }

  FOVEAL_INLINE void fetch(int depth) {
#pragma unroll
    for (int group = 0; group < kConfig.groups(); ++group) {
      const u32 block = lesser(depth + group * kConfig.group, p_.k - 1) >> p_.b_blocks.row_shift;
      if constexpr (kConfig.b_scale != Scalar::none) {
        b_[group] = load(p_.b_scale.data, kConfig.b_scale, b_start_ + block * p_.b_scale.seq);
      }
      if constexpr (kConfig.has_zeros != 0) {
        zeros_[group] = load(p_.b_zero.data, Scalar::i8, zero_start_ + block * p_.b_zero.seq);
      }
    }
    if constexpr (kConfig.a_scale != Scalar::none) {
      const u32 block = lesser(depth, p_.k - 1) >> p_.a_blocks.column_shift;
      a_ = load(p_.a_scale.data, kConfig.a_scale, a_start_ + block * p_.a_scale.dim);
    }
  }

  FOVEAL_INLINE void post(PostedScales<kConfig>& posted) const {
#pragma unroll
    for (int group = 0; group < kConfig.groups(); ++group) {
      if constexpr (kConfig.b_scale != Scalar::none) posted.b[group][threadIdx.x] = b_[group];
      if constexpr (kConfig.has_zeros != 0) {
        posted.zeros[group][threadIdx.x] = Codes<kConfig.products()>::zero_pair(zeros_[group]);
      }
    }
    if (kConfig.a_scale != Scalar::none && threadIdx.x < kConfig.rows) posted.a[threadIdx.x] = a_;
  }

 private:
  const MatmulProblem& p_;
  i64 b_start_, zero_start_, a_start_;
  float b_[kConfig.groups()] = {};
  float zeros_[kConfig.groups()] = {};
  float a_ = 0;
};

}  // namespace foveal::cuda::weights
