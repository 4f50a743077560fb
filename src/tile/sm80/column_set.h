// Hides some columns of a row of an Accumulator.
#pragma once

#include "tile/sm80/fragment.h"

namespace foveal::cuda {

/// Which of a lane's columns stay, a bit for each. Testing bits costs half what comparing does.
template <int kKeys>
class ColumnSet {
 public:
  FOVEAL_INLINE explicit ColumnSet(Range columns) {
    const int begin = columns_before(columns.begin);
    const int end = columns_before(columns.end);
#pragma unroll
    for (int i = 0; i < kWords; ++i) words_[i] = low_bits(end - 32 * i) & ~low_bits(begin - 32 * i);
  }

  /// Drops the columns for which `fails` holds. It is slow, and small.
  template <class Test>
  FOVEAL_INLINE void drop_where(Test fails) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
#pragma unroll 1
      for (u32 left = words_[i]; left != 0; left &= left - 1) {
        const int bit = __ffs(left) - 1;
        if (fails(128 * i + bit / 2 * 8 + bit % 2 + lane_column())) words_[i] &= ~(1U << bit);
      }
    }
  }

  FOVEAL_INLINE void apply(Accumulator<kKeys>& s, int half, float hidden) const {
#pragma unroll
    for (int bit = 0; bit < kKeys / 4; ++bit) {
      float& score = s.r[bit / 2 * 4 + 2 * half + bit % 2];
      score = (words_[bit / 32] & (1U << bit % 32)) != 0 ? score : hidden;
    }
  }

 private:
  static constexpr int kWords = ceil_div(kKeys / 4, 32);

  FOVEAL_INLINE static int columns_before(int column) {
    const int past = clamped(column, 0, kKeys) - lane_column();
    return 2 * (past >> 3) + lesser(past & 7, 2);
  }
  FOVEAL_INLINE static u32 low_bits(int count) {
    return __funnelshift_lc(~0U, 0U, greater(count, 0));
  }

  u32 words_[kWords];
};

}  // namespace foveal::cuda
