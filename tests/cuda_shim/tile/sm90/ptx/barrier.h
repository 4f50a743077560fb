#pragma once

#include "tile/sm80/ptx/numeric.h"

namespace foveal::cuda {

inline u32 address_in_shared(const void* pointer) { return __cvta_generic_to_shared(pointer); }

struct Barrier {
  static constexpr u32 kBytes = 8;
  u32 address;

  void init(u32 arrivals) const { shim::init_mbarrier(address, arrivals); }
  void arrive() const { shim::arrive(address); }
  void wait(u32 parity) const { shim::wait_for_phase(address, parity); }
  bool ended(u32 parity) const;
};

template <u32 kThreads>
struct NamedBarrier {
  u32 number;

  void sync() const { any(false); }
  void arrive() const { shim::barrier(number, kThreads, false, /*waits=*/false); }
  bool any(bool vote) const { return shim::barrier(number, kThreads, vote); }
};

// Only Hopper's builds call these.
bool elect_one();
void fence_async_proxy();

}  // namespace foveal::cuda
