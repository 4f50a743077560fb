// Copies an array of any strides to any other. A tile passes through shared memory, so that each
// side is walked along whichever of its rows and columns lies closer together.
#pragma once

#include "portable/configs/strided_copy.h"

namespace foveal::cuda {

template <portable::StridedCopyConfig kConfig>
struct CopyTile {
  static constexpr int kSide = kConfig.side;

  portable::i64 from_rows[kSide];
  portable::i64 to_rows[kSide];
  unsigned elements[kSide][kSide + 1];

  template <class Visit>
  FOVEAL_INLINE static void walk(const portable::Array& array, Visit visit) {
    const bool down = array.seq != 0 && llabs(array.seq) < llabs(array.dim);
#pragma unroll
    for (int first = 0; first < kSide; first += kConfig.threads / kSide) {
      const int slow = first + threadIdx.x / kSide;
      const int fast = threadIdx.x % kSide;
      visit(down ? fast : slow, down ? slow : fast);
    }
  }

  template <class T>
  FOVEAL_INLINE void copy(const portable::StridedCopyParams& p, portable::i64 rows,
                          portable::i64 first) {
    const T* __restrict__ from = static_cast<const T*>(p.from.data);
    T* __restrict__ to = static_cast<T*>(p.to.data);
    walk(p.from, [&](int row, int column) {
      const bool present = row < rows && first + column < p.columns;
      elements[row][column] =
          present ? __ldg(from + from_rows[row] + (first + column) * p.from.dim) : 0;
    });
    __syncthreads();
    walk(p.to, [&](int row, int column) {
      if (row < rows && first + column < p.padded_columns) {
        to[to_rows[row] + (first + column) * p.to.dim] = static_cast<T>(elements[row][column]);
      }
    });
  }
};

template <portable::StridedCopyConfig kConfig>
FOVEAL_INLINE void strided_copy(const portable::StridedCopyParams& p) {
  using portable::i64;
  __shared__ CopyTile<kConfig> tile;
  const i64 across = portable::ceil_div<i64>(p.padded_columns, kConfig.side);
  for (i64 index = blockIdx.x; index < p.tiles(kConfig.side); index += gridDim.x) {
    const i64 first_row = index / across * kConfig.side;
    const i64 first_column = index % across * kConfig.side;
    if (threadIdx.x < kConfig.side) {
      tile.from_rows[threadIdx.x] = p.row_offset(p.from, first_row + threadIdx.x);
      tile.to_rows[threadIdx.x] = p.row_offset(p.to, first_row + threadIdx.x);
    }
    __syncthreads();
    const int bytes = portable::bytes_of(p.from.dtype);
    if (bytes == 1) tile.template copy<portable::u8>(p, p.rows - first_row, first_column);
    if (bytes == 2) tile.template copy<portable::u16>(p, p.rows - first_row, first_column);
    if (bytes == 4) tile.template copy<portable::u32>(p, p.rows - first_row, first_column);
    __syncthreads();
  }
}

}  // namespace foveal::cuda
