#pragma once

#include "machine.h"

namespace foveal::cuda {

template <int kBytes = 16>
void copy_async(unsigned to, const void* from, int source_bytes = kBytes) {
  shim::start_copy(to, from, kBytes, source_bytes);
}

inline void copy_async_or_zero(unsigned to, const void* from, bool present) {
  copy_async(to, from, present ? 16 : 0);
}

using shim::commit_copies;

template <int kPending>
void wait_for_copies() {
  static_assert(kPending == 0);
  shim::wait_for_copies();
}

}  // namespace foveal::cuda
