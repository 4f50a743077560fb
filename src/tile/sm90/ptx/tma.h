// The tensor memory accelerator. Every tensor map has four axes, the contiguous one first.
#pragma once

#include "tile/sm90/ptx/barrier.h"
#include "tile/sm90/tensor_map.h"

namespace foveal::cuda {

/// Encoded L2 policies, as `createpolicy.fractional` gives them for a fraction of 1.
enum class Eviction : u64 {
  normal = 0x1000000000000000,
  first = 0x12F0000000000000,
  last = 0x14F0000000000000,
};

/// An element's indices along a tensor map's axes. Reads out of bounds give zeros, and writes
/// there are dropped. The first must be a multiple of 16 bytes.
struct Coordinates {
  i32 x, y, z, w;
};

FOVEAL_INLINE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

FOVEAL_INLINE void tma_load(u32 to, const TensorMap& map, Coordinates at, Barrier done,
                            Eviction eviction = Eviction::normal) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(to),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(done.address),
      "l"(static_cast<u64>(eviction))
      : "memory");
}

/// Writes to the same address, and signals the same barrier, in each block of the bit set.
FOVEAL_INLINE void tma_multicast(u32 to, const TensorMap& map, Coordinates at, Barrier done,
                                 u16 blocks, Eviction eviction = Eviction::normal) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster.L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], %7, %8;" ::"r"(to),
      "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(done.address), "h"(blocks),
      "l"(static_cast<u64>(eviction))
      : "memory");
}

/// Starts a box on its way into L2.
FOVEAL_INLINE void tma_prefetch(const TensorMap& map, Coordinates at) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
               "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w)
               : "memory");
}

/// The same, but the lines get the policy of the load that will follow.
FOVEAL_INLINE void tma_prefetch(const TensorMap& map, Coordinates at, Eviction eviction) {
  asm volatile(
      "cp.async.bulk.prefetch.tensor.4d.L2.global.L2::cache_hint [%0, {%1, %2, %3, %4}], %5;" ::"l"(
          &map),
      "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "l"(static_cast<u64>(eviction))
      : "memory");
}

FOVEAL_INLINE void tma_store(const TensorMap& map, Coordinates at, u32 from) {
  asm volatile(
      "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];" ::"l"(
          &map),
      "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(from)
      : "memory");
}

FOVEAL_INLINE void tma_commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

/// Waits until all but this thread's latest kPending groups of stores have read their source.
template <int kPending = 0>
FOVEAL_INLINE void tma_wait_store_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

/// Stores four 8x8 matrices of 16-bit values; lane l names row l % 8 of matrix l / 8.
template <bool kTransposed = false>
FOVEAL_INLINE void store_matrices(u32 row_address, u32 a, u32 b, u32 c, u32 d) {
  if constexpr (kTransposed) {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address),
        "r"(a), "r"(b), "r"(c), "r"(d)
        : "memory");
  } else {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row_address),
        "r"(a), "r"(b), "r"(c), "r"(d)
        : "memory");
  }
}

}  // namespace foveal::cuda
