#pragma once

#include "tile/sm80/ptx/numeric.h"

namespace foveal::cuda {

/// Lane 4g + t has row g of A in registers 0 and 2, row g + 8 in 1 and 3, and column g of B. Of the
/// depth, it has the t-th word of the first half in A's 0 and 1 and B's 0, and so of the second.
template <class Dot>
void multiply_fragments(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1, Dot dot) {
  const shim::Offer* all = shim::meet("mma", {a[0], a[1], a[2], a[3], b0, b1});
  for (unsigned i = 0; i < 4; ++i) {
    const shim::Offer* row = all + shim::lane() / 4 * 4;
    const shim::Offer* column = all + (shim::lane() % 4 * 2 + i % 2) * 4;
    for (unsigned word = 0; word < 8; ++word) {
      d[i] += dot(row[word % 4].words[i / 2 + word / 4 * 2], column[word % 4].words[4 + word / 4]);
    }
  }
}

template <Scalar kType>
void mma_16x8x16(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  multiply_fragments(d, a, b0, b1, [](u32 left, u32 right) {
    const float2 x = unpack_pair<kType>(left);
    const float2 y = unpack_pair<kType>(right);
    return x.x * y.x + x.y * y.y;
  });
}

inline void mma_tf32(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  multiply_fragments(d, a, b0, b1, [](u32 left, u32 right) {
    return float_of(left & 0xFFFFE000U) * float_of(right & 0xFFFFE000U);
  });
}

/// Lane 8b + r names row r of block b. Lane 4g + t gets elements 2t and 2t + 1 of each block's row
/// g, or of its column g.
inline void load_matrices(u32 (&blocks)[4], u32 row_address, bool transposed) {
  shim::shared_at(row_address, 16);
  const shim::Offer* all = shim::meet("ldmatrix", {row_address});
  for (unsigned i = 0; i < 8; ++i) {
    const unsigned line = shim::lane() / 4;
    const unsigned along = shim::lane() % 4 * 2 + i % 2;
    const char* row = shared + all[i / 2 * 8 + (transposed ? along : line)].words[0];
    write_element(blocks, i, read_element<u16>(row, transposed ? line : along));
  }
}

inline void load_blocks(u32 (&blocks)[4], u32 row_address) {
  load_matrices(blocks, row_address, false);
}
inline void load_blocks_transposed(u32 (&blocks)[4], u32 row_address) {
  load_matrices(blocks, row_address, true);
}

}  // namespace foveal::cuda
