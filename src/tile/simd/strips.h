// The kernels that evaluate a caller's function, one operation at a time over strips of vectors.
#pragma once

#include "ops/function/rules.h"

namespace foveal::cpu {

/// Vectors of i32, i64 or float, all with Kernels::lanes elements.
struct Strip {
  char* data = nullptr;
  portable::i64 stride = 0;  ///< In bytes. With 0, one vector stands for all.
};

struct StripKernels {
  /// `to` overlaps no operand.
  using Operation = void (*)(Strip to, const Strip* operands, portable::i32 vectors);

  /// From Opcode::convert on. `from` is the type of the last operand.
  Operation (*operation)(portable::Opcode op, portable::Scalar from, portable::Scalar to);
  void (*load)(Strip to, const portable::Captured& array, portable::Scalar dtype,
               const Strip* indices, portable::i32 axes, portable::i32 vectors);
  /// Each element, of that many bytes, fills a vector.
  void (*spread)(char* to, const void* from, portable::i32 bytes, portable::i32 elements);
  /// Copies booleans, and returns the vectors from the first with a true one to the last.
  portable::Range (*keep_admitted)(Strip to, Strip from, portable::i32 vectors);
  /// to = from, or `hidden` where a score is -inf or is not admitted. `to` may be `scores`.
  void (*put_admitted)(Strip to, Strip from, float hidden, Strip scores, Strip admitted,
                       portable::i32 vectors);
};

}  // namespace foveal::cpu
