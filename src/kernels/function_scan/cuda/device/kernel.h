// Finds the blocks of a mask_mod, a row of them in each block of threads. Bounds are tried on ever
// smaller regions: spans of a warp's width in blocks, blocks, and patches.
#pragma once

#include "ops/attention/function_scan.h"
#include "tile/sm80/lanes.h"
#include "tile/sm90/ptx/cluster.h"

namespace foveal::cuda {

struct WarpReaders : WarpLanes {
  FOVEAL_INLINE static Interval join(Interval own) {
#pragma unroll
    for (int distance = 1; distance < kCount; distance *= 2) {
      own = hull(own, {__shfl_xor_sync(kFullWarp, own.low, distance),
                       __shfl_xor_sync(kFullWarp, own.high, distance)});
    }
    return own;
  }
};

/// A bit for each patch of a block.
struct PatchFlags {
  static constexpr int kCount = kPatchesInLine * kPatchesInLine;
  static constexpr u32 kAll = (1U << kCount) - 1;

  u32 admit;
  u32 change;

  FOVEAL_INLINE static PatchFlags all(u32 flags) {
    return {(flags & kAdmitsSome) != 0 ? kAll : 0, (flags & kChangesSome) != 0 ? kAll : 0};
  }

  /// The first lanes have one patch's flags each.
  FOVEAL_INLINE static PatchFlags of_lanes(u32 flags) {
    return {__ballot_sync(kFullWarp, (flags & kAdmitsSome) != 0) & kAll,
            __ballot_sync(kFullWarp, (flags & kChangesSome) != 0) & kAll};
  }

  FOVEAL_INLINE void store(FunctionBlock& block) const {
    constexpr u32 kLine = (1U << kPatchesInLine) - 1;
    block.flags = (admit != 0 ? kAdmitsSome : 0) | (change != 0 ? kChangesSome : 0);
#pragma unroll
    for (int line = 0; line < kPatchesInLine; ++line) {
      const int first = line * kPatchesInLine;
      block.lines[line] = (admit >> first & kLine) | (change >> first & kLine) << kPatchesInLine;
    }
  }
};

/// The warp calls it together. The mask is evaluated only where bounds decide no patch at all.
template <class F>
FOVEAL_INLINE PatchFlags patches_of(const MaskRegion& row, i32 column, const Captured* arrays) {
  u32 flags = row.patch(column, lane_index() % PatchFlags::kCount).bounded_flags<F>(arrays);
  if (const PatchFlags bounded = PatchFlags::of_lanes(flags); bounded.admit != bounded.change) {
    return bounded;
  }
#pragma unroll 2
  for (int patch = 0; patch < PatchFlags::kCount; ++patch) {
    const u32 found = row.patch(column, patch).exact_flags<F, WarpLanes>(arrays);
    if (patch == lane_index()) flags = found;
  }
  return PatchFlags::of_lanes(flags);
}

template <FunctionScanConfig kConfig, class F = CallersFunctions>
FOVEAL_INLINE void function_scan(const FunctionScan& scan) {
  constexpr int kSpan = WarpLanes::kCount;
  __shared__ u8 block_flags[kSpan * kConfig.warps];
  __shared__ Range admitted_by[kConfig.warps];
  wait_for_earlier_kernels();
  admit_next_kernel();

  const Captured* arrays = scan.problem.functions.arrays;
  const MaskRegion row = scan.row(static_cast<i32>(blockIdx.x));
  u8* const bytes = scan.blocks + blockIdx.x * scan.row_bytes();
  const int warp = static_cast<int>(threadIdx.x) / WarpLanes::kCount;
  // Undecided blocks lie together, so neighbours go to different warps.
  const int own = lane_index() * kConfig.warps + warp;
  Range admitted{kOpen, 0};
  for (i32 first = 0; first < scan.columns(); first += kSpan * kConfig.warps) {
    u32 flags =
        row.columns(first / kSpan + warp, kSpan * kMaskBlock).bounded_flags<F, WarpReaders>(arrays);
    const MaskRegion block = row.columns(first + static_cast<i32>(threadIdx.x), kMaskBlock);
    if (flags == kUndecided || block.keys.size() == 0) flags = block.bounded_flags<F>(arrays);
    block_flags[threadIdx.x] = flags;
    __syncthreads();

    const i32 column = first + own;
    flags = block_flags[own];
    PatchFlags patches = PatchFlags::all(flags);
    for (u32 open = __ballot_sync(kFullWarp, flags == kUndecided); open != 0; open &= open - 1) {
      const int lane = __ffs(open) - 1;
      const PatchFlags found = patches_of<F>(row, __shfl_sync(kFullWarp, column, lane), arrays);
      if (lane == lane_index()) patches = found;
    }
    if (column < scan.columns()) {
      patches.store(reinterpret_cast<FunctionBlock*>(bytes)[column]);
      if (patches.admit != 0) {
        admitted = {lesser(admitted.begin, column * kMaskBlock), (column + 1) * kMaskBlock};
      }
    }
    __syncthreads();
  }

  admitted = WarpLanes::hull_of(admitted);
  if (lane_index() == 0) admitted_by[warp] = admitted;
  __syncthreads();
  admitted = WarpLanes::hull_of(admitted_by[lane_index() % kConfig.warps]);
  if (threadIdx.x == 0) reinterpret_cast<Range*>(bytes + scan.row_bytes())[-1] = admitted;
}

}  // namespace foveal::cuda
