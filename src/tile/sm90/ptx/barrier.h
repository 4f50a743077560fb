// Hopper's barriers and fences. Shared memory is named by 32-bit addresses throughout.
#pragma once

#include "tile/sm80/ptx/numeric.h"

namespace foveal::cuda {

FOVEAL_INLINE u32 address_in_shared(const void* pointer) {
  return static_cast<u32>(__cvta_generic_to_shared(pointer));
}

/// What lies at such an address.
template <class T>
FOVEAL_INLINE T& in_shared(u32 address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

/// True in one lane of a converged warp.
FOVEAL_INLINE bool elect_one() {
  u32 elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p;}" : "=r"(elected));
  return elected != 0;
}

/// An mbarrier. A phase ends when its arrivals, and the bytes that it was told to expect, are in.
struct Barrier {
  static constexpr u32 kBytes = 8;
  u32 address;

  FOVEAL_INLINE void init(u32 arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals)
                 : "memory");
  }

  FOVEAL_INLINE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  /// The compiler can fold a branch into others, so that ptxas no longer sees the warp converge,
  /// and keeps nothing in uniform registers.
  FOVEAL_INLINE void arrive_if(bool condition) const {
    asm volatile(
        "{.reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0];}" ::"r"(
            address),
        "r"(u32{condition})
        : "memory");
  }

  /// Arrives on the barrier at this address in another block of the cluster.
  FOVEAL_INLINE void arrive_in(u32 block_rank) const {
    asm volatile(
        "{.reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [remote];}" ::"r"(address),
        "r"(block_rank)
        : "memory");
  }

  FOVEAL_INLINE void arrive_in_if(u32 block_rank, bool condition) const {
    asm volatile(
        "{.reg .b32 remote; .reg .pred p; setp.ne.u32 p, %2, 0;\n"
        "mapa.shared::cluster.u32 remote, %0, %1;\n"
        "@p mbarrier.arrive.shared::cluster.b64 _, [remote];}" ::"r"(address),
        "r"(block_rank), "r"(u32{condition})
        : "memory");
  }

  FOVEAL_INLINE void expect(u32 bytes) const {
    asm volatile("mbarrier.expect_tx.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  FOVEAL_INLINE void arrive_expecting(u32 bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }

  /// Whether the phase with this parity has ended. If so, it is as good as wait().
  FOVEAL_INLINE bool ended(u32 parity) const {
    u32 result;
    asm volatile(
        "{.reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, "
        "p;}"
        : "=r"(result)
        : "r"(address), "r"(parity)
        : "memory");
    return result != 0;
  }

  /// Waits for the end of the phase with this parity. On a new barrier, parity 1 has ended.
  /// With FOVEAL_BOUNDED_WAITS defined, a deadlock traps on Hopper.
  FOVEAL_INLINE void wait(u32 parity) const {
#if __CUDA_ARCH__ < 900
    // test_wait does not block, so the warp sleeps to leave its issue slots to others.
    asm volatile(
        "{.reg .pred p;\n"
        "again: mbarrier.test_wait.parity.shared.b64 p, [%0], %1; @p bra done;\n"
        "nanosleep.u32 20; bra again; done:}" ::"r"(address),
        "r"(parity)
        : "memory");
#elif defined(FOVEAL_BOUNDED_WAITS)
    asm volatile(
        "{.reg .pred p; .reg .u64 start, now; mov.u64 start, %%globaltimer;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @p bra.uni done;\n"
        "mov.u64 now, %%globaltimer; sub.u64 now, now, start; setp.lt.u64 p, now, 2000000000;\n"
        "@p bra.uni again; trap; done:}" ::"r"(address),
        "r"(parity)
        : "memory");
#else
    asm volatile(
        "{.reg .pred p;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again;}" ::"r"(
            address),
        "r"(parity)
        : "memory");
#endif
  }
};

/// Stores into another block of the cluster, and counts the bytes on a barrier of that block.
FOVEAL_INLINE void send_to_cluster(u32 remote, float4 v, Barrier remote_done) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
      " [%0], {%1, %2, %3, %4}, [%5];" ::"r"(remote),
      "f"(v.x), "f"(v.y), "f"(v.z), "f"(v.w), "r"(remote_done.address)
      : "memory");
}

/// Makes initialised barriers visible to the copy engine and to the cluster.
FOVEAL_INLINE void fence_barrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/// Orders this thread's ordinary accesses to shared memory with those of wgmma and TMA.
FOVEAL_INLINE void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// One of the block's 16 hardware barriers; __syncthreads() has number 0.
template <u32 kThreads>
struct NamedBarrier {
  u32 number;

  FOVEAL_INLINE void sync() const {
    asm volatile("bar.sync %0, %1;" ::"r"(number), "n"(kThreads) : "memory");
  }
  FOVEAL_INLINE void arrive() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(number), "n"(kThreads) : "memory");
  }
  /// Synchronises, and tells every thread whether any of them voted true.
  FOVEAL_INLINE bool any(bool vote) const {
    u32 result;
    asm volatile(
        "{.reg .pred p; setp.ne.u32 p, %3, 0; bar.red.or.pred p, %1, %2, p; selp.u32 %0, 1, 0, p;}"
        : "=r"(result)
        : "r"(number), "n"(kThreads), "r"(u32{vote})
        : "memory");
    return result != 0;
  }
};

}  // namespace foveal::cuda
