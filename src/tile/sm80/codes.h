// 4-bit codes, in the layout of ops/matmul/weights.h, as a product's left operand.
#pragma once

#include "ops/matmul/weights.h"
#include "tile/sm80/fragment.h"

namespace foveal::cuda {

template <Scalar kType>
struct Codes {
  /// A zero, as pair() takes it.
  FOVEAL_INLINE static u32 zero_pair(float zero) {
    return pack_pair<kType>(kBase + zero, kBase + zero);
  }

  /// Two neighbouring rows less their zero: the word's pair `index`, of four.
  FOVEAL_INLINE static u32 pair(u32 word, int index, u32 zeros) {
    return subtract_pairs<kType>(masked_into(kBaseBits, word >> (4 * index), 0x000F000F), zeros);
  }

  /// A lane has two neighbouring columns of a strip, and this word of each block and the next.
  FOVEAL_INLINE static int lane_column(int half) { return lane_index() / 4 * 2 + half; }
  FOVEAL_INLINE static int lane_word() {
    return lane_index() % 4 * Packing::kColumns + lane_column(0);
  }

 private:
  /// Over these bits, a code reads as so much more than it is.
  static constexpr float kBase = kType == Scalar::f16 ? 1024 : 128;
  static constexpr u32 kBaseBits = kType == Scalar::f16 ? 0x64006400 : 0x43004300;
};

}  // namespace foveal::cuda
