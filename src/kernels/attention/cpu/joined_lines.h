// Heads that come in pieces, put together as floats.
#pragma once

#include "tile/simd/arena.h"

namespace foveal::cpu {

class JoinedLines {
 public:
  JoinedLines(Arena& arena, i32 capacity, i32 length);

  /// Pieces go in from the first channel to the last, since each may write a little past its end.
  void put(const Lines& piece, i32 first_channel);
  [[nodiscard]] Lines lines(i32 count, const float* scales) const {
    return {starts_, 0, count, length_, 1, portable::Scalar::f32, scales};
  }

 private:
  i32 length_;
  i64 pitch_;
  float* values_;
  const char** starts_;
};

}  // namespace foveal::cpu
