// CUDA's own names, for the host's compiler. The headers under tile/ take the place of those that
// hold PTX, and follow the PTX manual's layouts.
#pragma once

#include <math.h>

#include "machine.h"

#define __global__
#define __shared__
#define __grid_constant__
#define __align__(bytes)
#define __launch_bounds__(threads, blocks)
#define __builtin_assume(condition)
#define threadIdx shim::thread_index
#define blockIdx shim::block_index
#define gridDim shim::grid_size

struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

namespace shim {

template <class Params>
void call(void (*kernel)(Params), const void* params) {
  kernel(*static_cast<const Params*>(params));
}

inline unsigned lane() { return thread_index.x % 32; }

}  // namespace shim

inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline long __cvta_generic_to_shared(const void* address) {
  return static_cast<const char*>(address) - foveal::cuda::shared;
}

inline void __syncthreads() { shim::barrier(); }
inline bool __syncthreads_or(bool vote) { return shim::barrier(vote); }
inline void __syncwarp() { shim::meet("syncwarp"); }

template <class T>
T __shfl_sync(unsigned /*mask*/, T value, int lane) {
  shim::Offer own{};
  __builtin_memcpy(&own, &value, sizeof value);
  __builtin_memcpy(&value, shim::meet("shfl", own) + lane, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, shim::lane() ^ distance);
}

inline bool __all_sync(unsigned /*mask*/, bool vote) {
  const shim::Offer* all = shim::meet("vote", {vote});
  for (int lane = 0; lane < 32; ++lane) vote = vote && all[lane].words[0] != 0;
  return vote;
}

// Shared headers name these, and no kernel that runs here calls them.
int __reduce_add_sync(unsigned mask, int value);
unsigned __reduce_max_sync(unsigned mask, unsigned value);
int __shfl_up_sync(unsigned mask, int value, int distance);
unsigned __byte_perm(unsigned low, unsigned high, unsigned selector);
