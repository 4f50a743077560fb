// One build of the cache copy, and what a launch hands it.
#pragma once

#include "ops/attention/sequence.h"

namespace foveal::portable {

struct CacheCopyConfig {
  static constexpr i32 kWarps = 8;
  /// So many zeros lie on each side of the keys in use: the widest step.
  static constexpr i32 kMargin = 256;

  Scalar from = Scalar::none;
  Scalar to = Scalar::none;
  i32 token_scales = 0;
};

struct CacheCopyParams {
  AttentionProblem problem;
  Array k, v;  ///< The copies. A key's heads lie end to end.
  Divisor page_size;
  Divisor keys;                ///< Of each sequence in the copies.
  Divisor k_chunks, v_chunks;  ///< Of 8 channels, in a head.
};

}  // namespace foveal::portable
