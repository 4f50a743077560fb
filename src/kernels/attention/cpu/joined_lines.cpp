#include "kernels/attention/cpu/joined_lines.h"

#include "runtime/cpu/device.h"

namespace foveal::cpu {

JoinedLines::JoinedLines(Arena& arena, i32 capacity, i32 length)
    : length_(length),
      pitch_(pitch_for(length + kBlock)),
      values_(arena.take<float>(capacity * pitch_)),
      starts_(arena.take<const char*>(capacity)) {}

void JoinedLines::put(const Lines& piece, i32 first_channel) {
  kernels().f32.gather(piece, values_ + first_channel, pitch_, piece.length);
  for (i32 line = 0; line < piece.count; ++line) {
    starts_[line] = reinterpret_cast<const char*>(values_ + line * pitch_);
  }
}

}  // namespace foveal::cpu
