// The AMD builtins that the kernels call, for the host's clang. It cannot see code generation, wait
// counts or the order in which memory becomes visible.
#pragma once

#include "machine.h"

#define __device__
#define __global__
#define __shared__ static __attribute__((section("lds")))
#define __launch_bounds__(threads, waves)

extern char __start_lds[] __attribute__((weak, visibility("hidden")));
extern char __stop_lds[] __attribute__((weak, visibility("hidden")));

namespace stand_in {

inline const Machine* machine;

template <class T, int kSize>
using Vector = T __attribute__((ext_vector_type(kSize)));

__attribute__((noinline)) inline unsigned long meet(Meeting meeting, unsigned long value = 0,
                                                    int lane = 0) {
  Request request{meeting, value, lane};
  machine->meet(request);
  return request.value;
}

template <class T, int kSize>
Vector<float, kSize> floats(Vector<T, kSize> values) {
  if constexpr (__is_same(T, short) || __is_same(T, __bf16)) {
    const auto bits = __builtin_bit_cast(Vector<unsigned short, kSize>, values);
    return __builtin_bit_cast(Vector<float, kSize>,
                              __builtin_convertvector(bits, Vector<unsigned, kSize>) << 16);
  } else {
    return __builtin_convertvector(values, Vector<float, kSize>);
  }
}
inline float floats(float value) { return value; }

template <int kSide, class Operand>
__attribute__((noinline)) Vector<float, kSide * kSide / 64> mfma(
    Operand a, Operand b, Vector<float, kSide * kSide / 64> sums, int, int, int) {
  const auto wide_a = floats(a);
  const auto wide_b = floats(b);
  Request request{.meeting = Meeting::mfma,
                  .side = kSide,
                  .elements = sizeof(wide_a) / sizeof(float),
                  .a = reinterpret_cast<const float*>(&wide_a),
                  .b = reinterpret_cast<const float*>(&wide_b),
                  .sums = reinterpret_cast<float*>(&sums)};
  machine->meet(request);
  return sums;
}

/// Two OCP e4m3 values.
inline Vector<float, 2> from_fp8(unsigned word, float scale, bool high) {
  const auto one = [&](unsigned byte) {
    const unsigned exponent = byte >> 3 & 15;
    const float size = (byte & 127) == 127 ? __builtin_nanf("")
                       : exponent == 0     ? (byte & 7) / 512.0F
                                           : ((8 + (byte & 7)) << exponent) / 1024.0F;
    return scale * ((byte & 128) != 0 ? -size : size);
  };
  return {one(word >> 16 * high), one(word >> (16 * high + 8))};
}

inline float flushed(float x) { return __builtin_fabsf(x) < 0x1p-126F ? 0 * x : x; }

/// The stand-in compiler calls this after the source.
template <auto kEntry, class Params>
Kernel kernel_of(void (*)(Params)) {
  return {[] { kEntry(*static_cast<const Params*>(machine->params)); }, sizeof(Params), __start_lds,
          __stop_lds, &machine};
}

}  // namespace stand_in

// clang calls this to round to bfloat16.
extern "C" __attribute__((visibility("hidden"))) __bf16 __truncsfbf2(float value) {
  const auto bits = __builtin_bit_cast(unsigned, value);
  const unsigned rounded = value != value ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1);
  return __builtin_bit_cast(__bf16, static_cast<unsigned short>(rounded >> 16));
}

inline unsigned __builtin_amdgcn_workitem_id_x() { return stand_in::machine->thread; }
inline unsigned __builtin_amdgcn_workgroup_id_x() { return stand_in::machine->block; }
inline unsigned __builtin_amdgcn_workgroup_size_x() { return stand_in::machine->threads; }
inline unsigned __builtin_amdgcn_grid_size_x() {
  return stand_in::machine->blocks * stand_in::machine->threads;
}
inline const void* __builtin_amdgcn_kernarg_segment_ptr() { return stand_in::machine->params; }

inline void __builtin_amdgcn_fence(int, const char*) {}
inline void __builtin_amdgcn_sched_barrier(int) {}
inline void __builtin_amdgcn_s_setprio(int) {}
inline void __builtin_amdgcn_s_barrier() { meet(stand_in::Meeting::block_barrier); }
inline void __builtin_amdgcn_wave_barrier() { meet(stand_in::Meeting::wave_barrier); }

inline int __builtin_amdgcn_readfirstlane(unsigned value) {
  return meet(stand_in::Meeting::first_lane, value);
}
inline unsigned long __builtin_amdgcn_ballot_w64(bool vote) {
  return meet(stand_in::Meeting::ballot, vote);
}
inline int __builtin_amdgcn_ds_bpermute(unsigned address, unsigned value) {
  return meet(stand_in::Meeting::permute, value, address / 4 % 64);
}

inline unsigned __builtin_amdgcn_perm(unsigned high, unsigned low, unsigned selector) {
  // The selectors that the kernels use, 0 to 7 and 12, mean the same to x86's shuffle of bytes.
  using Bytes = stand_in::Vector<char, 16>;
  const stand_in::Vector<unsigned, 4> source{low, high, 0, 0};
  const stand_in::Vector<unsigned, 4> picks = selector;
  return __builtin_bit_cast(decltype(source),
                            __builtin_ia32_pshufb128(__builtin_bit_cast(Bytes, source),
                                                     __builtin_bit_cast(Bytes, picks)))[0];
}

inline float __builtin_amdgcn_exp2f(float x) { return stand_in::flushed(__builtin_exp2f(x)); }
inline float __builtin_amdgcn_logf(float x) { return __builtin_log2f(stand_in::flushed(x)); }
inline float __builtin_amdgcn_rcpf(float x) { return stand_in::flushed(1 / stand_in::flushed(x)); }

#define __builtin_amdgcn_mfma_f32_32x32x2f32 stand_in::mfma<32, float>
#define __builtin_amdgcn_mfma_f32_16x16x4f32 stand_in::mfma<16, float>
#define __builtin_amdgcn_mfma_f32_32x32x8f16 stand_in::mfma<32, stand_in::Vector<_Float16, 4>>
#define __builtin_amdgcn_mfma_f32_16x16x16f16 stand_in::mfma<16, stand_in::Vector<_Float16, 4>>
#define __builtin_amdgcn_mfma_f32_32x32x8bf16_1k stand_in::mfma<32, stand_in::Vector<short, 4>>
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k stand_in::mfma<16, stand_in::Vector<short, 4>>

#ifdef __gfx950__
#define __builtin_amdgcn_mfma_f32_32x32x16_f16 stand_in::mfma<32, stand_in::Vector<_Float16, 8>>
#define __builtin_amdgcn_mfma_f32_16x16x32_f16 stand_in::mfma<16, stand_in::Vector<_Float16, 8>>
#define __builtin_amdgcn_mfma_f32_32x32x16_bf16 stand_in::mfma<32, stand_in::Vector<__bf16, 8>>
#define __builtin_amdgcn_mfma_f32_16x16x32_bf16 stand_in::mfma<16, stand_in::Vector<__bf16, 8>>

inline unsigned long __builtin_amdgcn_ds_read_tr16_b64_v4i16(__attribute__((address_space(3)))
                                                             stand_in::Vector<short, 4>* at) {
  if ((unsigned long)at % 8 != 0) __builtin_trap();
  return meet(stand_in::Meeting::turned_read, __builtin_bit_cast(unsigned long, *at));
}

inline auto __builtin_amdgcn_cvt_scalef32_pk_f16_fp8(unsigned word, float scale, bool high) {
  return __builtin_convertvector(stand_in::from_fp8(word, scale, high),
                                 stand_in::Vector<_Float16, 2>);
}
inline auto __builtin_amdgcn_cvt_scalef32_pk_bf16_fp8(unsigned word, float scale, bool high) {
  return __builtin_convertvector(stand_in::from_fp8(word, scale, high),
                                 stand_in::Vector<__bf16, 2>);
}
#endif
