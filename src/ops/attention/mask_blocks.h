// A prepared mask: one byte for each block of it, from which a kernel can tell that a step hides
// all its keys and can be skipped, or changes none and need not read the mask.
#pragma once

#include "ops/attention/problem.h"

namespace foveal::portable {

/// Queries, and keys, in a block.
inline constexpr i32 kMaskBlock = 64;

/// Some element is true, or is not -inf.
inline constexpr u32 kAdmitsSome = 1;
/// Some element is false, or is not 0.
inline constexpr u32 kChangesSome = 2;

/// The flags of all the blocks that these heads, queries and keys touch. The ranges are in bounds.
FOVEAL_INLINE u32 mask_flags(const Array& blocks, i32 batch, Range heads, Range queries,
                             Range keys) {
  if (queries.size() == 0 || keys.size() == 0) return 0;
  if (blocks.head == 0) heads.end = heads.begin + 1;
  u32 flags = 0;
  for (i32 head = heads.begin; head < heads.end; ++head) {
    for (i32 row = queries.begin / kMaskBlock; row * kMaskBlock < queries.end; ++row) {
      const u8* bytes = static_cast<const u8*>(blocks.data) + blocks.offset(batch, head, row);
      for (i32 column = keys.begin / kMaskBlock; column * kMaskBlock < keys.end; ++column) {
        flags |= bytes[column * blocks.dim];
      }
    }
  }
  return flags;
}

}  // namespace foveal::portable
