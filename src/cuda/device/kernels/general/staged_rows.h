// Writes a warp's accumulator to an array of any float dtype and any strides.
//
// It passes through shared memory, so that a lane gets eight neighbours of one row for a 16-byte
// store, and so that one short loop serves every dtype.
#pragma once

#include "cuda/device/tile/fragment.h"
#include "portable/configs/general.h"
#include "portable/convert.h"

namespace foveal::cuda {

template <Scalar kType>
FOVEAL_INLINE uint4 pack_eight(float4 low, float4 high) {
  return {pack_pair<kType>(low.x, low.y), pack_pair<kType>(low.z, low.w),
          pack_pair<kType>(high.x, high.y), pack_pair<kType>(high.z, high.w)};
}

/// Up to eight neighbours of one row.
FOVEAL_INLINE void store_neighbours(const Array& out, i64 offset, const float* values, int count) {
  const bool wide = out.dtype == Scalar::f32;
  char* const to = static_cast<char*>(out.data) + offset * (wide ? 4 : 2);
  const float4 low = reinterpret_cast<const float4*>(values)[0];
  const float4 high = reinterpret_cast<const float4*>(values)[1];
  if (count < 8 || out.dim != 1 || reinterpret_cast<u64>(to) % 16 != 0) {
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      if (wide) reinterpret_cast<float*>(to)[i * out.dim] = values[i];
      if (out.dtype == Scalar::f16) reinterpret_cast<u16*>(to)[i * out.dim] = to_f16(values[i]);
      if (out.dtype == Scalar::bf16) reinterpret_cast<u16*>(to)[i * out.dim] = to_bf16(values[i]);
    }
  } else if (wide) {
    reinterpret_cast<float4*>(to)[0] = low;
    reinterpret_cast<float4*>(to)[1] = high;
  } else if (out.dtype == Scalar::f16) {
    *reinterpret_cast<uint4*>(to) = pack_eight<Scalar::f16>(low, high);
  } else {
    *reinterpret_cast<uint4*>(to) = pack_eight<Scalar::bf16>(low, high);
  }
}

/// Writes the first `rows` and `columns`. Lane l gives the offset in `out` of row l % 16.
/// adjust(row, column, count, values) may change up to eight neighbours on their way.
/// No warp may still be reading the block's shared memory.
template <int kColumns, class Adjust>
FOVEAL_INLINE void store_rows(const Accumulator<kColumns>& sums, char* shared, const Array& out,
                              i64 row_offset, int rows, int columns, Adjust adjust) {
  auto* const staging = reinterpret_cast<float*>(shared + threadIdx.x / 32 * kStagedBytes);
#pragma unroll
  for (int first = 0; first < kColumns; first += kStagedColumns) {
    const int end = lesser(first + kStagedColumns, kColumns);
#pragma unroll
    for (int i = first / 2; i < end / 2; i += 2) {
      const int at = lane_row(half_of(i)) * kStagedPitch + column_of(i) - first + lane_column();
      *reinterpret_cast<float2*>(staging + at) = {sums.r[i], sums.r[i + 1]};
    }
    __syncwarp();
    const int column = first + lane_index() % 8 * 8;
    const int count = lesser(lesser(columns, end) - column, 8);
#pragma unroll 1
    for (int row = lane_index() / 8; row < 16; row += 4) {
      const i64 offset = __shfl_sync(kFullWarp, row_offset, row) + column * out.dim;
      if (row >= rows || count <= 0) continue;
      float* const values = staging + row * kStagedPitch + column - first;
      adjust(row, column, count, values);
      store_neighbours(out, offset, values, count);
    }
    __syncwarp();
  }
}

}  // namespace foveal::cuda
