#pragma once

#include "tile/sm80/ptx/numeric.h"

namespace foveal::cuda {

/// Lane 4g + t has row g of A in registers 0 and 2, row g + 8 in 1 and 3, and column g of B. Of the
/// depth, it has the t-th word of the first half in A's 0 and 1 and B's 0, and so of the second.
template <class Unpack>
void multiply_fragments(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1, Unpack unpack) {
  using Line = float __attribute__((vector_size(16)));
  const float2 pairs[] = {unpack(a[0]), unpack(a[2]), unpack(a[1]),
                          unpack(a[3]), unpack(b0),   unpack(b1)};
  const shim::Offer* all = shim::meet('m', __builtin_bit_cast(shim::Offer, pairs));
  const auto line = [&](unsigned lane, unsigned which) {
    return reinterpret_cast<const Line*>(all[lane].floats)[which];
  };
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned row = shim::lane() / 4;
    const unsigned column = shim::lane() % 4 * 2 + i % 2;
    Line sums{};
    for (unsigned t = 0; t < 4; ++t) sums += line(4 * row + t, i / 2) * line(4 * column + t, 2);
    d[i] += (sums[0] + sums[1]) + (sums[2] + sums[3]);
  }
}

template <Scalar kType>
[[gnu::noinline]] void mma_16x8x16(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  multiply_fragments(d, a, b0, b1, [](u32 word) { return unpack_pair<kType>(word); });
}

[[gnu::noinline]] inline void mma_tf32(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  multiply_fragments(d, a, b0, b1, [](u32 word) { return float2{float_of(word & 0xFFFFE000U)}; });
}

/// Lane 8b + r names row r of block b. Lane 4g + t gets elements 2t and 2t + 1 of each block's row
/// g, or of its column g.
template <unsigned kBlocks>
[[gnu::noinline]] void load_matrices(u32 (&blocks)[kBlocks], u32 row_address, bool transposed) {
  if (shim::lane() < 8 * kBlocks) shim::shared_at(row_address, 16);
  const shim::Offer* all = shim::meet('l', {row_address});
  const char* const memory = shared;
  for (unsigned i = 0; i < 2 * kBlocks; ++i) {
    const unsigned line = shim::lane() / 4;
    const unsigned along = shim::lane() % 4 * 2 + i % 2;
    const char* row = memory + all[i / 2 * 8 + (transposed ? along : line)].word;
    write_element(blocks, i, read_element<u16>(row, transposed ? line : along));
  }
  // No lane may change the rows before the others have read them.
  __syncwarp();
}

template <unsigned kBlocks>
void load_blocks(u32 (&blocks)[kBlocks], u32 row_address) {
  load_matrices(blocks, row_address, false);
}
template <unsigned kBlocks>
void load_blocks_transposed(u32 (&blocks)[kBlocks], u32 row_address) {
  load_matrices(blocks, row_address, true);
}

}  // namespace foveal::cuda
