// Copies from global to shared memory that a thread starts and later waits for, for compute
// capability 8.0 and up. Destinations are addresses in the shared-memory window.
#pragma once

#include "base/integers.h"

namespace foveal::cuda {

/// How L2 should treat the lines that a copy reads.
struct L2Policy {
  portable::u64 bits;

  /// For data that is read once.
  FOVEAL_INLINE static L2Policy evict_first() {
    L2Policy policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy.bits));
    return policy;
  }
  FOVEAL_INLINE static L2Policy evict_normal() {
    L2Policy policy;
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy.bits));
    return policy;
  }
};

/// Reads `source_bytes` (0 to kBytes) and fills the rest of kBytes (4, 8 or 16) with zeros. Both
/// addresses are aligned to kBytes. Copies of 16 bytes bypass L1.
template <int kBytes = 16>
FOVEAL_INLINE void copy_async(portable::u32 to, const void* from, int source_bytes = kBytes) {
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                 :
                 : "r"(to), "l"(from), "r"(source_bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 :
                 : "r"(to), "l"(from), "n"(kBytes), "r"(source_bytes)
                 : "memory");
  }
}

/// Copies 16 bytes if `present`. If not, it writes zeros and `from` may be any address.
FOVEAL_INLINE void copy_async_or_zero(portable::u32 to, const void* from, bool present) {
  asm volatile(
      "{ .reg .pred absent; setp.eq.u32 absent, %2, 0;"
      " cp.async.cg.shared.global.L2::128B [%0], [%1], 16, absent; }"
      :
      : "r"(to), "l"(from), "r"(static_cast<int>(present))
      : "memory");
}

/// The same address, in a form that the compiler does not take to be the same in every lane.
FOVEAL_INLINE portable::u32 as_lane_address(portable::u32 address) {
  return __shfl_xor_sync(0xFFFFFFFFU, address ^ threadIdx.x, 1) ^ threadIdx.x ^ 1U;
}

/// Any part of `to` that the whole warp shares must come from as_lane_address(). If it lies in a
/// uniform register, ptxas 13.0 emits an illegal instruction ("desc[UR1]" in the disassembly).
FOVEAL_INLINE void copy_async_or_zero(portable::u32 to, const void* from, bool present,
                                      L2Policy policy) {
  asm volatile(
      "{ .reg .pred absent; setp.eq.u32 absent, %2, 0;"
      " cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, absent, %3; }"
      :
      : "r"(to), "l"(from), "r"(static_cast<int>(present)), "l"(policy.bits)
      : "memory");
}

/// Closes a group: the copies that this thread started since the last one, if any.
FOVEAL_INLINE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most this thread's newest kPending groups are unfinished. Other threads see the
/// data after a barrier.
template <int kPending>
FOVEAL_INLINE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

/// Arrives on an mbarrier once this thread's copies so far have landed. The barrier's count must
/// include this arrival.
FOVEAL_INLINE void arrive_after_copies(portable::u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(barrier) : "memory");
}

/// Loads of data that no other warp wants, straight into registers. They bring whole lines to L2.
FOVEAL_INLINE void load_once(portable::u32 (&to)[4], const void* from, L2Policy policy) {
  asm volatile(
      "ld.global.L1::evict_first.L2::cache_hint.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
      : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
      : "l"(from), "l"(policy.bits));
}
FOVEAL_INLINE void load_once(portable::u32 (&to)[2], const void* from, L2Policy policy) {
  asm volatile("ld.global.L1::evict_first.L2::cache_hint.L2::128B.v2.u32 {%0, %1}, [%2], %3;"
               : "=r"(to[0]), "=r"(to[1])
               : "l"(from), "l"(policy.bits));
}

FOVEAL_INLINE void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

FOVEAL_INLINE void fetch_to_l1(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

}  // namespace foveal::cuda
