#pragma once

#include "machine.h"

namespace foveal::cuda {

struct L2Policy {
  static L2Policy evict_first() { return {}; }
  static L2Policy evict_normal() { return {}; }
};

template <int kBytes = 16>
void copy_async(unsigned to, const void* from, int source_bytes = kBytes) {
  shim::start_copy(to, from, kBytes, source_bytes);
}

inline void copy_async_or_zero(unsigned to, const void* from, bool present, L2Policy = {}) {
  copy_async(to, from, present ? 16 : 0);
}

inline unsigned as_lane_address(unsigned address) { return address; }

using shim::arrive_after_copies;
using shim::commit_copies;

template <int kPending>
void wait_for_copies() {
  shim::wait_for_copies(kPending);
}

template <int kWords>
void load_once(unsigned (&to)[kWords], const void* from, L2Policy /*policy*/) {
  if (reinterpret_cast<unsigned long>(from) % sizeof(to) != 0) __builtin_trap();
  __builtin_memcpy(to, from, sizeof(to));
}

inline void prefetch_to_l2(const void* /*address*/) {}
inline void fetch_to_l1(const void* /*address*/) {}

}  // namespace foveal::cuda
