// Warp-wide matrix instructions, for compute capability 8.0 and up.
//
// A register holds two 16-bit values, and a warp's registers together hold an 8 x 8 block: lane l
// has row l / 4, columns 2 * (l % 4) and the next. Addresses are in the shared-memory window.
#pragma once

#include "base/integers.h"

namespace foveal::cuda {

/// d (16 x 8) += a (16 x 16) * b (16 x 8), for f16 or bf16.
///
/// a's blocks are top left, bottom left, top right, bottom right. b0 and b1 are the left and right
/// blocks of b's transpose. d[0] and d[1] are the lane's pair in the top block, d[2] and d[3] in
/// the bottom one.
template <portable::Scalar kType>
FOVEAL_INLINE void mma_16x8x16(float (&d)[4], const portable::u32 (&a)[4], portable::u32 b0,
                               portable::u32 b1) {
  if constexpr (kType == portable::Scalar::f16) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    static_assert(kType == portable::Scalar::bf16);
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
}

/// d (16 x 8) += a (16 x 8) * b (8 x 8), keeping 11 bits of each f32 operand.
FOVEAL_INLINE void mma_tf32(float (&d)[4], const portable::u32 (&a)[4], portable::u32 b0,
                            portable::u32 b1) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/// Loads four blocks. Lane l gives the 16-byte aligned address of row l % 8 of block l / 8.
FOVEAL_INLINE void load_blocks(portable::u32 (&blocks)[4], portable::u32 row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(blocks[0]), "=r"(blocks[1]), "=r"(blocks[2]), "=r"(blocks[3])
               : "r"(row_address)
               : "memory");
}

/// As load_blocks, with each block transposed.
FOVEAL_INLINE void load_blocks_transposed(portable::u32 (&blocks)[4], portable::u32 row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(blocks[0]), "=r"(blocks[1]), "=r"(blocks[2]), "=r"(blocks[3])
               : "r"(row_address)
               : "memory");
}

/// Two blocks, from the addresses of lanes 0 to 15.
FOVEAL_INLINE void load_blocks(portable::u32 (&blocks)[2], portable::u32 row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(blocks[0]), "=r"(blocks[1])
               : "r"(row_address)
               : "memory");
}

FOVEAL_INLINE void load_blocks_transposed(portable::u32 (&blocks)[2], portable::u32 row_address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0, %1}, [%2];"
               : "=r"(blocks[0]), "=r"(blocks[1])
               : "r"(row_address)
               : "memory");
}

}  // namespace foveal::cuda
