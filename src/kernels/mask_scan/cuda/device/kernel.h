// Prepares a mask: a thread block reads one block of it at a time, and votes on its flags.
#pragma once

#include "ops/attention/mask_scan.h"
#include "tile/small_kernel.h"

namespace foveal::cuda {

/// The flags of the elements in four bytes.
template <class Bits>
FOVEAL_INLINE u32 flags_of_word(u32 word, Bits hidden) {
  constexpr u32 kEach = ~0U / static_cast<Bits>(~0U);
  constexpr u32 kSigns = kEach << (8 * sizeof(Bits) - 1);
  const u32 changes = sizeof(Bits) == 1 ? (word - kEach) & ~word & kSigns : word & ~kSigns;
  return (word != hidden * kEach ? kAdmitsSome : 0) | (changes != 0 ? kChangesSome : 0);
}

/// Each thread takes runs of 16 bytes, in one load where the layout allows.
template <int kThreads, class Bits>
FOVEAL_INLINE u32 own_flags(const Array& mask, const MaskScan::Block& block, Bits hidden) {
  constexpr int kRun = 16 / sizeof(Bits);
  constexpr int kRuns = kMaskBlock / kRun;
  const int column = threadIdx.x % kRuns * kRun;
  const bool whole = mask.dim == 1 && column + kRun <= block.width;
  u32 found = 0;
#pragma unroll
  for (int first = 0; first < kMaskBlock; first += kThreads / kRuns) {
    const int row = first + threadIdx.x / kRuns;
    if (row >= block.height) break;
    const Bits* run =
        static_cast<const Bits*>(mask.data) + block.corner + mask.offset(0, 0, row, column);
    if (whole && reinterpret_cast<u64>(run) % 16 == 0) {
      const uint4 words = *reinterpret_cast<const uint4*>(run);
      found |= flags_of_word(words.x, hidden) | flags_of_word(words.y, hidden) |
               flags_of_word(words.z, hidden) | flags_of_word(words.w, hidden);
    } else {
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        if (column + i < block.width) found |= MaskScan::flags_of(run[i * mask.dim], hidden);
      }
    }
  }
  return found;
}

template <MaskScanConfig kConfig>
FOVEAL_INLINE void mask_scan(const MaskScan& scan) {
  admit_next_kernel();
  for (i64 index = blockIdx.x; index < scan.count; index += gridDim.x) {
    const MaskScan::Block block = scan.block(index);
    wait_for_earlier_kernels();
    const u32 own = scan.with_hidden(
        [&](auto hidden) { return own_flags<kConfig.threads>(scan.mask, block, hidden); });
    const u32 admits = __syncthreads_or(own & kAdmitsSome) ? kAdmitsSome : 0;
    const u32 changes = __syncthreads_or(own & kChangesSome) ? kChangesSome : 0;
    if (threadIdx.x == 0) scan.blocks[index] = admits | changes;
  }
}

}  // namespace foveal::cuda
