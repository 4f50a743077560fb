// A stamped counter on an NVIDIA GPU.
#pragma once

#include "tile/sm80/ptx/atomics.h"
#include "tile/sm80/ptx/numeric.h"
#include "tile/stamp.h"

namespace foveal::cuda {

class Counter {
 public:
  FOVEAL_INLINE Counter(void* word, u64 tag)
      : word_(static_cast<unsigned long long*>(word)), stamp_(stamp_of(tag)) {}

  /// Every party does this before it arrives: early, to hide the round trip. Another thread may do
  /// it for the one that arrives, if a barrier lies between them.
  FOVEAL_INLINE void start() const {
    const u64 found = atomicCAS(word_, 0, stamp_);
    if (found != 0 && (found ^ stamp_) >= kCountLimit) atomicCAS(word_, found, stamp_);
  }

  /// How many of `total` tickets were drawn before this one. It orders no other memory.
  FOVEAL_INLINE i32 draw(i32 total) const { return settle(atomicAdd(word_, 1), total); }

  /// Whether this is the last of `total` arrivals. One thread calls it for a warp or block, with a
  /// barrier on either side; the last then sees what all the others wrote before they arrived.
  FOVEAL_INLINE bool arrive(i32 total) const {
    return settle(increment_in_order(word_), total) == total - 1;
  }

  /// Arrives only if all the others have, and says whether: the last need not store its part.
  FOVEAL_INLINE bool arrive_if_last(i32 total) const {
    return settle(acquire(word_), total) == total - 1;
  }

 private:
  FOVEAL_INLINE i32 settle(u64 found, i32 total) const {
    const auto count = static_cast<i32>(found % kCountLimit);
    if (count == total - 1) *static_cast<volatile unsigned long long*>(word_) = 0;
    return count;
  }

  unsigned long long* word_;
  u64 stamp_;
};

}  // namespace foveal::cuda
