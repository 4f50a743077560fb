// The instructions of gfx942 and gfx950 that the kernels name. Memory is read by plain loads, so
// the compiler places every wait.
#pragma once

#include "base/packs.h"
#include "tile/cdna/config.h"

/// For a lambda, whose captures would otherwise go to scratch memory.
#define FOVEAL_INLINED __attribute__((always_inline))
#define FOVEAL_GLOBAL __attribute__((address_space(1)))

/// What a row that must not be read is read from. It is as long as any row of a tile.
__device__ __attribute__((aligned(128))) unsigned foveal_zeros[1024];

namespace foveal::hip {

using namespace portable;

#ifdef __gfx950__
inline constexpr bool kGfx950 = true;
#else
inline constexpr bool kGfx950 = false;
#endif

template <class T, int kSize>
using Vector = T __attribute__((ext_vector_type(kSize)));
template <int kSize>
using Words = Vector<u32, kSize>;
using Quad = Vector<float, 4>;

template <class To, class From>
FOVEAL_INLINE To bits_as(From from) {
  return __builtin_bit_cast(To, from);
}

/// The same value, computed by this point and not used before it.
template <class T>
FOVEAL_INLINE T pinned(T value) {
#ifdef __AMDGCN__
  asm volatile("" : "+v"(value));
#endif
  return value;
}

/// The same in the second half of the registers, which only a wave that is alone on its SIMD has.
template <class T>
FOVEAL_INLINE T pinned_apart(T value) {
#ifdef __AMDGCN__
  asm volatile("" : "+a"(value));
#endif
  return value;
}

/// The kernel's one parameter where the launch left it: a copy could end up in scratch memory. As
/// with a Thread, what is read through one of these is read after it is made.
template <class Params>
FOVEAL_INLINE const Params& in_place(const Params& /*copy*/) {
  auto* place = __builtin_amdgcn_kernarg_segment_ptr();
#ifdef __AMDGCN__
  asm volatile("" : "+s"(place));
#endif
  return *(const Params*)place;
}

/// Lane 0's value, in a scalar register.
template <class T>
FOVEAL_INLINE T wave_uniform(const T& value) {
  struct Bits {
    i32 words[sizeof(T) / 4];
  };
  auto bits = __builtin_bit_cast(Bits, value);
  FOVEAL_UNROLL_ON_GPU
  for (i32& word : bits.words) word = __builtin_amdgcn_readfirstlane(word);
  return __builtin_bit_cast(T, bits);
}

FOVEAL_INLINE u64 ballot(bool vote) { return __builtin_amdgcn_ballot_w64(vote); }
/// For a test that seldom passes.
FOVEAL_INLINE bool any_lane(bool vote) { return __builtin_expect(ballot(vote) != 0, 0); }

template <class T>
FOVEAL_INLINE T from_lane(T value, i32 lane) {
  if constexpr (sizeof(T) == 8) {
    const auto words = bits_as<Words<2>>(value);
    return bits_as<T>(Words<2>{from_lane<u32>(words[0], lane), from_lane<u32>(words[1], lane)});
  } else {
    return bits_as<T>(__builtin_amdgcn_ds_bpermute(4 * lane, bits_as<i32>(value)));
  }
}

/// A thread of the block. What follows from one is computed after it is made, so a fresh one for
/// each phase of a kernel keeps the other phases' addresses out of the main loop's registers.
struct Thread {
  u32 index = pinned<u32>(__builtin_amdgcn_workitem_id_x());
  i32 lane = index % kWaveLanes;
  u32 wave = wave_uniform(index / kWaveLanes);
};

FOVEAL_INLINE i32 block_index() { return __builtin_amdgcn_workgroup_id_x(); }

/// The scheduler moves no instruction across this.
FOVEAL_INLINE void keep_order() { __builtin_amdgcn_sched_barrier(0); }
/// It moves no MFMA and no access to memory across this, but may fill their gaps with arithmetic.
FOVEAL_INLINE void keep_order_of_products() { __builtin_amdgcn_sched_barrier(0x6); }

/// Orders LDS among the block's waves. It does not wait for loads from memory.
FOVEAL_INLINE void block_barrier() {
  keep_order();
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
  keep_order();
}

FOVEAL_INLINE void wave_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

/// Whether the wave goes first when it shares its SIMD with another that is ready.
template <bool kUrgent>
FOVEAL_INLINE void set_urgent() {
  __builtin_amdgcn_s_setprio(kUrgent ? 1 : 0);
}

FOVEAL_INLINE u64 address_of(const void* pointer) { return reinterpret_cast<u64>(pointer); }
FOVEAL_INLINE u64 zeros() { return address_of(foveal_zeros); }

/// Rows `pitch` bytes apart, of which only the first `count` may be read.
struct EvenRows {
  u64 start;
  i64 pitch;
  i32 count;

  /// Where row a + b starts. Only `a` differs among lanes.
  FOVEAL_INLINE u64 operator()(i32 a, i32 b) const {
    const u64 address = pinned(start + b * pitch + a * pitch);  // Or it would get a branch.
    return a < count - b ? address : zeros();
  }
};

template <class T>
FOVEAL_INLINE T read_global(u64 address) {
  return *(const FOVEAL_GLOBAL T*)address;
}
template <class T>
FOVEAL_INLINE void write_global(u64 address, T value) {
  *(FOVEAL_GLOBAL T*)address = value;
}

/// Each byte of `selector` picks one of `low` (0 to 3) or of `high` (4 to 7); 12 gives zero.
FOVEAL_INLINE u32 pick_bytes(u32 low, u32 high, u32 selector) {
  return __builtin_amdgcn_perm(high, low, selector);
}
FOVEAL_INLINE u32 low_halves(u32 a, u32 b) { return pick_bytes(a, b, 0x05040100); }
FOVEAL_INLINE u32 high_halves(u32 a, u32 b) { return pick_bytes(a, b, 0x07060302); }

#ifdef __gfx950__
/// In each 16 lanes, lanes 4r to 4r + 3 point at the quarters of row r of 4 x 16 elements of 16
/// bits. Lane c gets column c.
FOVEAL_INLINE Words<2> read_lds_turned(char* at) {
  using Source = __attribute__((address_space(3))) Vector<short, 4>;
  return bits_as<Words<2>>(__builtin_amdgcn_ds_read_tr16_b64_v4i16((Source*)at));
}
#endif

/// For the shared rules. Each is within a few last places, and flushes subnormal numbers.
struct CdnaMath {
  FOVEAL_INLINE static float abs(float x) { return __builtin_fabsf(x); }
  FOVEAL_INLINE static float max(float a, float b) { return __builtin_fmaxf(a, b); }
  FOVEAL_INLINE static float exp2(float x) { return __builtin_amdgcn_exp2f(x); }
  FOVEAL_INLINE static float log2(float x) { return __builtin_amdgcn_logf(x); }
  FOVEAL_INLINE static float reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
  FOVEAL_INLINE static float tanh(float x) {
    // Near zero the quotient would lose its digits.
    const float square = x * x;
    const float series =
        x + x * square * (-1.0F / 3 + square * (2.0F / 15 - square * (17.0F / 315)));
    const float quotient = 1 - 2 * reciprocal(exp2(2 * kLog2E * x) + 1);
    return abs(x) < 0.25F ? series : quotient;
  }
};

/// Either of the two if one is NaN. gfx950's form that keeps NaN spares quieting the inputs.
FOVEAL_INLINE float larger(float a, float b) {
#ifdef __gfx950__
  return __builtin_elementwise_maximum(a, b);
#else
  return __builtin_fmaxf(a, b);
#endif
}

}  // namespace foveal::hip
