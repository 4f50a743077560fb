// Copies an array of any strides to any other. A tile passes through shared memory, so that each
// side is walked along whichever of its rows and columns lies closer together. Rows that
// only lack alignment go straight across, 16 bytes at a time.
#pragma once

#include "kernels/copy/cuda/config.h"
#include "tile/small_kernel.h"

namespace foveal::cuda {

/// Bytes `first` to `first` + 15 of a row of `size` bytes, with zeros past its end.
FOVEAL_INLINE uint4 load_chunk(const u8* row, i64 first, i64 size) {
  const u32 skew = reinterpret_cast<u64>(row) % 4;
  u32 x[5] = {};
  // The words that hold the chunk are read whole only if they lie within the row.
  if (skew == 0 ? first + 16 <= size : first > 0 && first + 20 <= size) {
    const auto* words = reinterpret_cast<const u32*>(row + first - skew);
#pragma unroll
    for (int i = 0; i < 5; ++i) x[i] = i < 4 || skew != 0 ? words[i] : 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) x[i] = __funnelshift_r(x[i], x[i + 1], 8 * skew);
  } else {
    const int count = static_cast<int>(lesser<i64>(size - first, 16));
#pragma unroll
    for (int i = 0; i < 16; ++i) x[i / 4] |= (i < count ? row[first + i] : 0U) << (i % 4 * 8);
  }
  return {x[0], x[1], x[2], x[3]};
}

template <StridedCopyConfig kConfig>
struct CopyTile {
  static constexpr int kSide = kConfig.side;

  i64 from_rows[kSide];
  i64 to_rows[kSide];
  unsigned elements[kSide][kSide + 1];

  template <class Visit>
  FOVEAL_INLINE static void walk(const Array& array, Visit visit) {
    const bool down = array.seq != 0 && llabs(array.seq) < llabs(array.dim);
#pragma unroll
    for (int first = 0; first < kSide; first += kConfig.threads / kSide) {
      const int slow = first + threadIdx.x / kSide;
      const int fast = threadIdx.x % kSide;
      visit(down ? fast : slow, down ? slow : fast);
    }
  }

  FOVEAL_INLINE void copy_chunks(const StridedCopyParams& p, i64 rows, i64 first) const {
    constexpr int kRowsAtOnce = kConfig.threads / kConfig.chunks;
    const int bytes = bytes_of(p.from.dtype);
    const i64 at = first * bytes + threadIdx.x % kConfig.chunks * 16;
    if (at >= p.columns * bytes) return;
    const int top = threadIdx.x / kConfig.chunks;
    uint4 chunks[kSide / kRowsAtOnce];
#pragma unroll
    for (int i = 0; i < kSide / kRowsAtOnce; ++i) {
      const int row = top + i * kRowsAtOnce;
      const u8* from = static_cast<const u8*>(p.from.data) + from_rows[row] * bytes;
      if (row < rows) chunks[i] = load_chunk(from, at, p.columns * bytes);
    }
#pragma unroll
    for (int i = 0; i < kSide / kRowsAtOnce; ++i) {
      const int row = top + i * kRowsAtOnce;
      u8* to = static_cast<u8*>(p.to.data) + to_rows[row] * bytes + at;
      if (row < rows) *reinterpret_cast<uint4*>(to) = chunks[i];
    }
  }

  template <class T>
  FOVEAL_INLINE void copy(const StridedCopyParams& p, i64 rows, i64 first) {
    const T* from = static_cast<const T*>(p.from.data);
    T* to = static_cast<T*>(p.to.data);
    walk(p.from, [&](int row, int column) {
      const bool present = row < rows && first + column < p.columns;
      elements[row][column] = present ? from[from_rows[row] + (first + column) * p.from.dim] : 0;
    });
    __syncthreads();
    walk(p.to, [&](int row, int column) {
      if (row < rows && first + column < p.padded_columns) {
        to[to_rows[row] + (first + column) * p.to.dim] = static_cast<T>(elements[row][column]);
      }
    });
  }
};

template <StridedCopyConfig kConfig>
FOVEAL_INLINE void strided_copy(const StridedCopyParams& p) {
  __shared__ CopyTile<kConfig> tile;
  admit_next_kernel();
  const i64 across = ceil_div(p.padded_columns, p.tile_columns(kConfig));
  for (i64 index = blockIdx.x; index < p.tiles(kConfig); index += gridDim.x) {
    const i64 first_row = index / across * kConfig.side;
    const i64 first_column = index % across * p.tile_columns(kConfig);
    if (threadIdx.x < kConfig.side) {
      tile.from_rows[threadIdx.x] = p.row_offset(p.from, first_row + threadIdx.x);
      tile.to_rows[threadIdx.x] = p.row_offset(p.to, first_row + threadIdx.x);
    }
    wait_for_earlier_kernels();
    __syncthreads();
    const int bytes = bytes_of(p.from.dtype);
    const i64 rows = p.rows - first_row;
    if (p.by_chunks) {
      tile.copy_chunks(p, rows, first_column);
    } else if (bytes == 1) {
      tile.template copy<u8>(p, rows, first_column);
    } else if (bytes == 2) {
      tile.template copy<u16>(p, rows, first_column);
    } else {
      tile.template copy<u32>(p, rows, first_column);
    }
    __syncthreads();
  }
}

}  // namespace foveal::cuda
