// Accesses to a word of global memory that order other memory, across the whole GPU.
#pragma once

#include "base/integers.h"

namespace foveal::cuda {

/// Gives the earlier value. It both releases and acquires.
FOVEAL_INLINE portable::u64 increment_in_order(unsigned long long* word) {
  portable::u64 found;
  asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], 1;" : "=l"(found) : "l"(word) : "memory");
  return found;
}

FOVEAL_INLINE portable::u64 acquire(const unsigned long long* word) {
  portable::u64 found;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(found) : "l"(word) : "memory");
  return found;
}

}  // namespace foveal::cuda
