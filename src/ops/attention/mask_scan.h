// Finds the flags of a mask's blocks.
#pragma once

#include "base/convert.h"
#include "ops/attention/mask_blocks.h"

namespace foveal::portable {

/// The extents are the mask's own: 1 along an axis that it is broadcast on.
struct MaskScan {
  Array mask;
  u8* blocks = nullptr;  ///< Row-major.
  i64 count = 0;         ///< Of blocks.
  i64 heads = 1;
  i32 queries = 1;
  i32 keys = 1;

  struct Block {
    i64 corner;  ///< The offset of its first element.
    i32 height;
    i32 width;
  };

  [[nodiscard]] FOVEAL_INLINE Block block(i64 index) const {
    const i32 columns = ceil_div(keys, kMaskBlock);
    const i32 rows = ceil_div(queries, kMaskBlock);
    const i64 matrix = index / columns / rows;
    const i32 first_query = static_cast<i32>(index / columns % rows) * kMaskBlock;
    const i32 first_key = static_cast<i32>(index % columns) * kMaskBlock;
    return {mask.offset(matrix / heads, matrix % heads, first_query, first_key),
            lesser(queries - first_query, kMaskBlock), lesser(keys - first_key, kMaskBlock)};
  }

  /// Returns scan(hidden), where `hidden` holds the bits of false or -inf in the mask's type.
  template <class Scan>
  [[nodiscard]] FOVEAL_INLINE u32 with_hidden(Scan scan) const {
    if (mask.dtype == Scalar::boolean) return scan(u8{0});
    if (mask.dtype == Scalar::f32) return scan(u32{0xFF800000});
    return scan(mask.dtype == Scalar::f16 ? u16{0xFC00} : u16{0xFF80});
  }

  template <class Bits>
  [[nodiscard]] FOVEAL_INLINE static u32 flags_of(Bits bits, Bits hidden) {
    const bool changes = sizeof(Bits) == 1 ? bits == 0 : static_cast<Bits>(bits << 1U) != 0;
    return (bits != hidden ? kAdmitsSome : 0) | (changes ? kChangesSome : 0);
  }

  /// Of the elements of a block that fall to one of `kLanes` threads, side by side along the keys.
  template <i32 kLanes>
  [[nodiscard]] FOVEAL_INLINE u32 flags(i64 index, i32 lane) const {
    const Block at = block(index);
    return with_hidden([&](auto hidden) {
      u32 found = 0;
      for (i32 row = 0; row < at.height; ++row) {
        for (i32 column = lane; column < at.width; column += kLanes) {
          const i64 offset = at.corner + mask.offset(0, 0, row, column);
          found |= flags_of(read_element<decltype(hidden)>(mask.data, offset), hidden);
        }
      }
      return found;
    });
  }
};

/// What prepares a call's own mask. Its blocks have no place yet.
FOVEAL_INLINE constexpr MaskScan mask_scan_of(const AttentionProblem& p) {
  MaskScan scan{.mask = p.mask,
                .heads = p.mask.head != 0 ? p.heads : 1,
                .queries = p.mask.seq != 0 ? p.q_len : 1,
                .keys = p.mask.dim != 0 ? p.kv_len : 1};
  scan.count = (p.mask.batch != 0 ? p.batch : 1) * scan.heads * ceil_div(scan.queries, kMaskBlock) *
               ceil_div(scan.keys, kMaskBlock);
  return scan;
}

/// What it writes, as AttentionProblem::mask_blocks.
FOVEAL_INLINE constexpr Array result_of(const MaskScan& scan) {
  const i64 row = ceil_div(scan.keys, kMaskBlock);
  const i64 matrix = row * ceil_div(scan.queries, kMaskBlock);
  return {.data = scan.blocks,
          .batch = scan.mask.batch != 0 ? scan.heads * matrix : 0,
          .head = scan.mask.head != 0 ? matrix : 0,
          .seq = scan.mask.seq != 0 ? row : 0,
          .dim = scan.mask.dim != 0 ? 1 : 0,
          .dtype = Scalar::i8,
          .alignment = 1};
}

struct MaskScanConfig {
  i32 threads = 128;
};

}  // namespace foveal::portable
