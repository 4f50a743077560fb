// Finds the flags of a mask's blocks.
#pragma once

#include "portable/convert.h"
#include "portable/mask_blocks.h"

namespace foveal::portable {

/// The extents are the mask's own: 1 along an axis that it is broadcast on.
struct MaskScan {
  Array mask;
  u8* blocks = nullptr;  ///< Row-major.
  i64 count = 0;         ///< Of blocks.
  i64 heads = 1;
  i32 queries = 1;
  i32 keys = 1;

  /// Of the elements of a block that fall to one of `kLanes` threads, side by side along the keys.
  template <i32 kLanes>
  [[nodiscard]] FOVEAL_INLINE u32 flags(i64 block, i32 lane) const {
    switch (mask.dtype) {
      case Scalar::f16:
        return scan<kLanes, u16>(block, lane, 0xFC00);
      case Scalar::bf16:
        return scan<kLanes, u16>(block, lane, 0xFF80);
      case Scalar::f32:
        return scan<kLanes, u32>(block, lane, 0xFF800000);
      default:
        return scan<kLanes, u8>(block, lane, 0);
    }
  }

 private:
  /// `hidden` is false or -inf.
  template <i32 kLanes, class Bits>
  [[nodiscard]] FOVEAL_INLINE u32 scan(i64 block, i32 lane, Bits hidden) const {
    const i32 columns = ceil_div(keys, kMaskBlock);
    const i32 rows = ceil_div(queries, kMaskBlock);
    const i64 matrix = block / columns / rows;
    const i32 first_query = static_cast<i32>(block / columns % rows) * kMaskBlock;
    const i32 first_key = static_cast<i32>(block % columns) * kMaskBlock;
    const i32 height = lesser(queries - first_query, kMaskBlock);
    const i32 width = lesser(keys - first_key, kMaskBlock);
    const i64 corner = mask.offset(matrix / heads, matrix % heads, first_query, first_key);

    u32 found = 0;
    for (i32 row = 0; row < height; ++row) {
      for (i32 column = lane; column < width; column += kLanes) {
        const Bits bits = read_element<Bits>(mask.data, corner + mask.offset(0, 0, row, column));
        const bool changes = sizeof(Bits) == 1 ? bits == 0 : static_cast<Bits>(bits << 1U) != 0;
        found |= (bits != hidden ? kAdmitsSome : 0) | (changes ? kChangesSome : 0);
      }
    }
    return found;
  }
};

/// One thread for each key of a block.
struct MaskScanConfig {
  i32 threads = kMaskBlock;
};

}  // namespace foveal::portable
