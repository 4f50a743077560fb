// A validated matmul call, in the one form that every back end reads.
#pragma once

#include "base/arrays.h"

namespace foveal::portable {

/// The batch axes are folded into two, Array's `batch` and `head`. A matrix's rows are on `seq`
/// and its columns on `dim`. It has no padding, so that with its addresses cleared its bytes are
/// a plan's key.
struct MatmulProblem {
  Array a;     ///< [m, k]
  Array b;     ///< [k, n]
  Array out;   ///< [m, n]: a's dtype or f32.
  Array c;     ///< [m, n]: f16, bf16 or f32. Absent if beta is 0.
  Array bias;  ///< [n], on `dim`: f16, bf16 or f32.
  i32 outer_batch = 1;
  i32 inner_batch = 1;
  i32 m = 0;
  i32 n = 0;
  i32 k = 0;
  float alpha = 1;
  float beta = 0;
  i32 deterministic = 1;  ///< 0 or 1.
};

}  // namespace foveal::portable
