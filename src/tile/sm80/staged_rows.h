// Writes a warp's accumulator to an array of any float dtype and any strides.
//
// It passes through shared memory, so that a lane gets eight neighbours of one row for a 16-byte
// store, and so that one build serves every dtype.
#pragma once

#include "base/convert.h"
#include "tile/sm80/config.h"
#include "tile/sm80/fragment.h"

namespace foveal::cuda {

/// `to` is aligned to 16 bytes.
template <Scalar kType>
FOVEAL_INLINE void store_eight(void* to, const float* values) {
  __builtin_assume(__isGlobal(to));
  const float4 low = reinterpret_cast<const float4*>(values)[0];
  const float4 high = reinterpret_cast<const float4*>(values)[1];
  if constexpr (kType == Scalar::f32) {
    static_cast<float4*>(to)[0] = low;
    static_cast<float4*>(to)[1] = high;
  } else {
    *static_cast<uint4*>(to) = {pack_pair<kType>(low.x, low.y), pack_pair<kType>(low.z, low.w),
                                pack_pair<kType>(high.x, high.y), pack_pair<kType>(high.z, high.w)};
  }
}

/// A lane's share of the staged columns: the same eight, or fewer, of every fourth row.
struct StagedShare {
  static constexpr int kPasses = 4;

  float* values;
  char* rows[kPasses];  ///< Where column 0 goes; null for a row that is not written.

  FOVEAL_INLINE static int row(int pass) { return lane_index() / 8 + 4 * pass; }
  FOVEAL_INLINE float* values_of(int pass) const { return values + 4 * pass * kStagedPitch; }

  template <Scalar kType>
  FOVEAL_INLINE void store(int column, int count, i64 stride, bool vectors) const {
    constexpr int kBytes = bytes_of(kType);
    if (vectors && count == 8) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if (rows[pass] != nullptr)
          store_eight<kType>(rows[pass] + column * kBytes, values_of(pass));
      }
      return;
    }
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        if (rows[pass] == nullptr) break;
        portable::store(rows[pass], kType, (column + i) * stride, values_of(pass)[i]);
      }
    }
  }
};

/// Writes the first `rows` and `columns`. Lane l gives the offset in `out` of row l % 16.
/// adjust(row, column, count, values) may first change up to eight neighbours.
/// No warp may still be reading the block's shared memory.
template <int kColumns, class Adjust>
FOVEAL_INLINE void store_rows(const Accumulator<kColumns>& sums, char* shared, const Array& out,
                              i64 row_offset, int rows, int columns, bool adjusts, Adjust adjust) {
  auto* const staging =
      reinterpret_cast<float*>(shared + threadIdx.x / Warp::kLanes * kStagedBytes);
  const u64 row_start =
      reinterpret_cast<u64>(out.data) + row_offset * (out.dtype == Scalar::f32 ? 4 : 2);
  const bool vectors = __all_sync(kFullWarp, row_start % 16 == 0 && out.dim == 1);
  const int lane_first = lane_index() % 8 * 8;
  StagedShare share{staging + StagedShare::row(0) * kStagedPitch + lane_first};
#pragma unroll
  for (int pass = 0; pass < share.kPasses; ++pass) {
    const u64 start = __shfl_sync(kFullWarp, row_start, share.row(pass));
    share.rows[pass] = share.row(pass) < rows ? reinterpret_cast<char*>(start) : nullptr;
  }

#pragma unroll 1
  for (int first = 0; first < kColumns; first += kStagedColumns) {
#pragma unroll
    for (int i = 0; i < sums.kSize; i += 2) {
      if (column_of(i) / kStagedColumns * kStagedColumns != first) continue;
      const int at = lane_row(half_of(i)) * kStagedPitch + column_of(i) % kStagedColumns;
      *reinterpret_cast<float2*>(staging + at + lane_column()) = {sums.r[i], sums.r[i + 1]};
    }
    __syncwarp();
    const int column = first + lane_first;
    const int count = lesser(lesser(columns, kColumns) - column, 8);
#pragma unroll 1
    for (int pass = 0; adjusts && pass < share.kPasses && share.row(pass) < rows; ++pass) {
      adjust(share.row(pass), column, count, share.values_of(pass));
    }
    if (out.dtype == Scalar::bf16) share.store<Scalar::bf16>(column, count, out.dim, vectors);
    if (out.dtype == Scalar::f16) share.store<Scalar::f16>(column, count, out.dim, vectors);
    if (out.dtype == Scalar::f32) share.store<Scalar::f32>(column, count, out.dim, vectors);
    __syncwarp();
  }
}

}  // namespace foveal::cuda
