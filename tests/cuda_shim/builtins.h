// CUDA's own names, for the host's compiler. The headers under tile/ take the place of those that
// hold PTX, and follow the PTX manual. Any other PTX traps.
#pragma once

#include <math.h>

#include "machine.h"

#define __global__
// It makes a local variable static, and may follow `extern`.
#define __shared__ thread_local
#define __grid_constant__
#define __align__(bytes)
#define __launch_bounds__(threads, blocks)
#define __builtin_assume(condition)
#define threadIdx shim::thread_index
#define blockIdx shim::block_index
#define blockDim shim::block_size
#define gridDim shim::grid_size

namespace foveal::cuda {
alignas(1024) thread_local char shared[shim::kSharedBytes] asm("shim_shared");
namespace decoding {
extern thread_local unsigned char shared_memory[shim::kSharedBytes] asm("shim_shared");
}  // namespace decoding
}  // namespace foveal::cuda

#define asm(...) __builtin_trap()
#define volatile(...) ("ud2")

struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(8) uint2 {
  unsigned x, y;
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

template <class T, class Join>
T over_warp(char instruction, T value, Join join) {
  const Offer* all = meet(instruction, {static_cast<unsigned long>(value)});
  T result = 0;
  for (int lane = 0; lane < 32; ++lane) result = join(result, static_cast<T>(all[lane].word), lane);
  return result;
}

}  // namespace shim

#define SHIM_KERNEL(entry)                                                                \
  extern "C" [[gnu::visibility("default")]] shim::Kernel shim_kernel() {                  \
    return {[](const void* params) { shim::call(entry, params); }, foveal::cuda::shared}; \
  }

inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (static_cast<unsigned long>(high) << 32U | low) >> shift % 32;
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  const unsigned long bytes = static_cast<unsigned long>(high) << 32U | low;
  unsigned result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
  return result;
}

inline long __cvta_generic_to_shared(const void* address) {
  return static_cast<const char*>(address) - foveal::cuda::shared;
}
template <class T>
T __ldcg(const T* from) {
  return *from;
}
template <class T>
void __stcg(T* to, T value) {
  *to = value;
}
inline unsigned long long atomicAdd(unsigned long long* word, unsigned long long value) {
  return __sync_fetch_and_add(word, value);
}
#define atomicCAS __sync_val_compare_and_swap
inline void __threadfence() {}

inline bool __syncthreads_or(bool vote) { return shim::barrier(0, blockDim.x, vote); }
inline void __syncthreads() { __syncthreads_or(false); }
inline void __syncwarp() { shim::meet('w'); }

template <class T>
T __shfl_sync(unsigned /*mask*/, T value, int lane) {
  shim::Offer own{};
  __builtin_memcpy(&own, &value, sizeof value);
  __builtin_memcpy(&value, shim::meet('s', own) + (lane & 31), sizeof value);
  return value;
}
template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance) {
  return __shfl_sync(mask, value, shim::lane() ^ distance);
}
template <class T>
T __shfl_up_sync(unsigned mask, T value, unsigned distance) {
  return __shfl_sync(mask, value, shim::lane() - (shim::lane() < distance ? 0 : distance));
}

inline unsigned __ballot_sync(unsigned /*mask*/, bool vote) {
  return shim::over_warp<unsigned>('v', vote,
                                   [](auto all, auto one, int at) { return all | one << at; });
}
inline bool __any_sync(unsigned mask, bool vote) { return __ballot_sync(mask, vote) != 0; }
inline bool __all_sync(unsigned mask, bool vote) { return !__any_sync(mask, !vote); }
inline int __reduce_add_sync(unsigned /*mask*/, int value) {
  return shim::over_warp('+', value, [](int all, int one, int) { return all + one; });
}
template <class T>
T __reduce_max_sync(unsigned /*mask*/, T value) {
  return shim::over_warp('>', value, [](auto all, auto one, int) { return one > all ? one : all; });
}
inline int __reduce_min_sync(unsigned mask, int value) { return ~__reduce_max_sync(mask, ~value); }
