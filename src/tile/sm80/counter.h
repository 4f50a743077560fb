// A counter in a workspace that nobody has cleared.
//
// A memset before each launch would cost more than a short kernel does. So a live counter carries
// a 40-bit stamp above its count, and whoever finds a word without the stamp starts it at zero.
// The last arrival wipes the stamp, so the next launch or graph replay starts afresh. The stamp
// is drawn at random for each process, and reads as a signalling NaN, which arithmetic never
// leaves behind.
#pragma once

#include "tile/sm80/ptx/numeric.h"

namespace foveal::cuda {

class Counter {
 public:
  /// A counter counts fewer arrivals than this.
  static constexpr u64 kLimit = 1U << 24U;

  FOVEAL_INLINE Counter(void* word, u64 tag)
      : word_(static_cast<unsigned long long*>(word)),
        stamp_((tag | 0x7F80000100000000) & ~(0x0040000000000000 | (kLimit - 1))) {}

  /// Every party does this before it arrives: early, to hide the round trip. Another thread may do
  /// it for the one that arrives, if a barrier lies between them.
  FOVEAL_INLINE void start() const {
    const u64 found = atomicCAS(word_, 0, stamp_);
    if (found != 0 && (found ^ stamp_) >= kLimit) atomicCAS(word_, found, stamp_);
  }

  /// How many of `total` tickets were drawn before this one. It orders no other memory.
  FOVEAL_INLINE i32 draw(i32 total) const { return settle(atomicAdd(word_, 1), total); }

  /// Whether this is the last of `total` arrivals. One thread calls it for a warp or block, with a
  /// barrier on either side; the last then sees what all the others wrote before they arrived.
  FOVEAL_INLINE bool arrive(i32 total) const {
    u64 found;
    asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], 1;"
                 : "=l"(found)
                 : "l"(word_)
                 : "memory");
    return settle(found, total) == total - 1;
  }

  /// Arrives only if all the others have, and says whether: the last need not store its part.
  FOVEAL_INLINE bool arrive_if_last(i32 total) const {
    u64 found;
    asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(found) : "l"(word_) : "memory");
    return settle(found, total) == total - 1;
  }

 private:
  FOVEAL_INLINE i32 settle(u64 found, i32 total) const {
    const auto count = static_cast<i32>(found % kLimit);
    if (count == total - 1) *static_cast<volatile unsigned long long*>(word_) = 0;
    return count;
  }

  unsigned long long* word_;
  u64 stamp_;
};

}  // namespace foveal::cuda
