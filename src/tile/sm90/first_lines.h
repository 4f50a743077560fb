// Lines that a kernel sends for as it starts, so that memory works while each block finds its tile.
// Any thread may ask for any line: it only has to be in L2 by the time that its block loads it.
#pragma once

#include "base/integers.h"

namespace foveal::portable {

struct FirstLines {
  static constexpr i32 kLineBytes = 128;
  /// What memory delivers in that time. More would hold up the first real loads.
  static constexpr double kMostBytes = 3e6;

  struct Axis {
    i32 extent = 1;
    i64 bytes = 0;
  };

  const char* data = nullptr;
  i64 strides[3] = {};
  i32 count = 0;
  Divisor extents[3];  ///< Of a row's lines, and of all axes but the last.

  /// Rows of `row_bytes`, along three axes. `data` is left to each launch.
  static constexpr FirstLines of(i64 row_bytes, Axis first, Axis second, Axis third) {
    const auto lines = static_cast<i32>(ceil_div<i64>(row_bytes, kLineBytes));
    const i32 count = lines * first.extent * second.extent * third.extent;
    if (count <= 0) return {};
    return {nullptr,
            {first.bytes, second.bytes, third.bytes},
            count,
            {Divisor(lines), Divisor(first.extent), Divisor(second.extent)}};
  }

#ifdef __CUDACC__
  /// By the same `threads` of each block, which `thread` counts.
  FOVEAL_INLINE void fetch(i32 thread, i32 threads) const {
#pragma unroll 1
    for (i32 line = (thread / 32 * gridDim.x + blockIdx.x) * 32 + thread % 32; line < count;
         line += threads * gridDim.x) {
      const i32 row = extents[0].quotient(line);
      const i32 rows = extents[1].quotient(row);
      const char* const at =
          data + extents[0].remainder(line) * kLineBytes + extents[1].remainder(row) * strides[0] +
          extents[2].remainder(rows) * strides[1] + extents[2].quotient(rows) * strides[2];
      asm volatile("prefetch.global.L2 [%0];" ::"l"(at));
    }
  }
#endif
};

}  // namespace foveal::portable
