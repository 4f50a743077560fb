// What the scan of a mask_mod leaves. A kernel may read it as any prepared mask's blocks, or use
// the finer facts that lie between them.
//
//     a row of blocks:  FunctionBlock, FunctionBlock, ..., padding, the Range of its admitted keys
#pragma once

#include "base/convert.h"
#include "ops/attention/mask_blocks.h"

namespace foveal::portable {

/// Queries, and keys, in a patch of a block.
inline constexpr i32 kMaskPatch = 16;
inline constexpr i32 kPatchesInLine = kMaskBlock / kMaskPatch;

struct FunctionBlock {
  u8 flags;
  /// For each line of patches: a bit for each that may admit some keys, and above those, a bit for
  /// each that may hide some.
  u8 lines[kPatchesInLine];
};

FOVEAL_INLINE constexpr i64 function_row_bytes(i64 columns) {
  return round_up<i64>(columns * i64{sizeof(FunctionBlock)}, sizeof(Range)) + i64{sizeof(Range)};
}

/// Whole blocks, outside which this query's row of blocks admits none. {kOpen, 0} if it is empty.
FOVEAL_INLINE Range admitted_keys(const Array& blocks, i32 batch, i32 head, i32 query) {
  const i64 next_row = blocks.offset(batch, head, query / kMaskBlock + 1);
  return read_element<Range>(blocks.data, next_row / i64{sizeof(Range)} - 1);
}

/// The line of patches that holds this query and key.
FOVEAL_INLINE u32 patch_line(const Array& blocks, i32 batch, i32 head, i32 query, i32 key) {
  const i64 block = blocks.offset(batch, head, query / kMaskBlock, key / kMaskBlock);
  return read_element<u8>(blocks.data, block + 1 + query % kMaskBlock / kMaskPatch);
}

}  // namespace foveal::portable
