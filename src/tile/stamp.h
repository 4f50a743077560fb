// A counter in a workspace that nobody has cleared.
//
// A memset before each launch would cost more than a short kernel does. So a live counter carries
// a 40-bit stamp above its count, and whoever finds a word without the stamp starts it at zero.
// The last arrival wipes the stamp, so the next launch or graph replay starts afresh. The stamp
// is drawn at random for each process, and reads as a signalling NaN, which arithmetic never
// leaves behind.
#pragma once

#include "base/integers.h"

namespace foveal::portable {

/// A counter counts fewer arrivals than this.
inline constexpr u64 kCountLimit = 1U << 24U;

FOVEAL_INLINE constexpr u64 stamp_of(u64 tag) {
  return (tag | 0x7F80000100000000) & ~(0x0040000000000000 | (kCountLimit - 1));
}

}  // namespace foveal::portable
