// The plain kernels' tile product, on float32 in local memory.
#pragma once

#include "tile/sycl/group.h"

namespace foveal::oneapi {

/// A row-major matrix in local memory.
struct LocalMatrix {
  float* data;
  i32 pitch;

  FOVEAL_INLINE float& operator()(i32 row, i32 column) const { return data[row * pitch + column]; }
  [[nodiscard]] FOVEAL_INLINE LocalMatrix from(i32 row, i32 column) const {
    return {&(*this)(row, column), pitch};
  }
};

template <i32 kRows>
struct Column {
  float rows[kRows] = {};
};

/// A sub-group multiplies kRows x depth by depth x 16, where `depth` is a multiple of 16. Each lane
/// holds a column of b and one of a, which it broadcasts: on an Intel GPU an FMA reads another
/// lane's register at no cost.
template <i32 kRows>
FOVEAL_INLINE Column<kRows> multiply(LocalMatrix a, LocalMatrix b, i32 depth) {
  const i32 lane = SubGroup::index();
  Column<kRows> sums;
  for (i32 first = 0; first < depth; first += kSubGroupSize) {
    float column[kSubGroupSize];
#pragma unroll
    for (i32 k = 0; k < kSubGroupSize; ++k) column[k] = b(first + k, lane);
#pragma unroll
    for (i32 row = 0; row < kRows; ++row) {
      const float own = a(row, first + lane);
#pragma unroll
      for (i32 k = 0; k < kSubGroupSize; ++k) {
        sums.rows[row] += sycl::group_broadcast(own_sub_group(), own, k) * column[k];
      }
    }
  }
  return sums;
}

}  // namespace foveal::oneapi
