// The warpgroup matrix instruction, 64 rows by any multiple of 8 columns up to 256.
//
// PTX wants every accumulator register named, so the two tables below count operands: the first
// those of the accumulator, the second those that follow it.
#pragma once

#include "tile/sm80/ptx/numeric.h"

namespace foveal::cuda {

inline constexpr int kWarpgroupThreads = 128;

/// Comes between ordinary writes to an instruction's registers and the instruction.
FOVEAL_INLINE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FOVEAL_INLINE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits for all but the latest kPending committed groups.
template <int kPending>
FOVEAL_INLINE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// A warpgroup's roles trade registers through these: each is called by a whole warpgroup.
template <int kRegisters>
FOVEAL_INLINE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
FOVEAL_INLINE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

namespace wgmma_text {

inline constexpr char kF16[] = "k16.f32.f16.f16";
inline constexpr char kBf16[] = "k16.f32.bf16.bf16";
inline constexpr char kE4m3[] = "k32.f32.e4m3.e4m3";
inline constexpr char kNoFlag[] = "";
inline constexpr char kFlag0[] = ", 0";
inline constexpr char kFlag1[] = ", 1";

template <Scalar kType>
inline constexpr const char* kTypes = kType == Scalar::f16    ? kF16
                                      : kType == Scalar::bf16 ? kBf16
                                                              : kE4m3;

/// 8-bit operands cannot be transposed, and take no flag.
template <Scalar kType, bool kTransposed>
inline constexpr const char* kFlag = kType == Scalar::e4m3 ? kNoFlag
                                     : kTransposed         ? kFlag1
                                                           : kFlag0;

}  // namespace wgmma_text

/// d = a * b, plus d if `accumulate`. b is a descriptor; a is one too, or four registers.
template <int kColumns>
struct Wgmma;

// clang-format off
#define FOVEAL_COLUMNS_8(F)
#define FOVEAL_COLUMNS_16(F) FOVEAL_COLUMNS_8(F) F(4, 5, 6, 7)
#define FOVEAL_COLUMNS_24(F) FOVEAL_COLUMNS_16(F) F(8, 9, 10, 11)
#define FOVEAL_COLUMNS_32(F) FOVEAL_COLUMNS_24(F) F(12, 13, 14, 15)
#define FOVEAL_COLUMNS_40(F) FOVEAL_COLUMNS_32(F) F(16, 17, 18, 19)
#define FOVEAL_COLUMNS_48(F) FOVEAL_COLUMNS_40(F) F(20, 21, 22, 23)
#define FOVEAL_COLUMNS_56(F) FOVEAL_COLUMNS_48(F) F(24, 25, 26, 27)
#define FOVEAL_COLUMNS_64(F) FOVEAL_COLUMNS_56(F) F(28, 29, 30, 31)
#define FOVEAL_COLUMNS_72(F) FOVEAL_COLUMNS_64(F) F(32, 33, 34, 35)
#define FOVEAL_COLUMNS_80(F) FOVEAL_COLUMNS_72(F) F(36, 37, 38, 39)
#define FOVEAL_COLUMNS_88(F) FOVEAL_COLUMNS_80(F) F(40, 41, 42, 43)
#define FOVEAL_COLUMNS_96(F) FOVEAL_COLUMNS_88(F) F(44, 45, 46, 47)
#define FOVEAL_COLUMNS_104(F) FOVEAL_COLUMNS_96(F) F(48, 49, 50, 51)
#define FOVEAL_COLUMNS_112(F) FOVEAL_COLUMNS_104(F) F(52, 53, 54, 55)
#define FOVEAL_COLUMNS_120(F) FOVEAL_COLUMNS_112(F) F(56, 57, 58, 59)
#define FOVEAL_COLUMNS_128(F) FOVEAL_COLUMNS_120(F) F(60, 61, 62, 63)
#define FOVEAL_COLUMNS_136(F) FOVEAL_COLUMNS_128(F) F(64, 65, 66, 67)
#define FOVEAL_COLUMNS_144(F) FOVEAL_COLUMNS_136(F) F(68, 69, 70, 71)
#define FOVEAL_COLUMNS_152(F) FOVEAL_COLUMNS_144(F) F(72, 73, 74, 75)
#define FOVEAL_COLUMNS_160(F) FOVEAL_COLUMNS_152(F) F(76, 77, 78, 79)
#define FOVEAL_COLUMNS_168(F) FOVEAL_COLUMNS_160(F) F(80, 81, 82, 83)
#define FOVEAL_COLUMNS_176(F) FOVEAL_COLUMNS_168(F) F(84, 85, 86, 87)
#define FOVEAL_COLUMNS_184(F) FOVEAL_COLUMNS_176(F) F(88, 89, 90, 91)
#define FOVEAL_COLUMNS_192(F) FOVEAL_COLUMNS_184(F) F(92, 93, 94, 95)
#define FOVEAL_COLUMNS_200(F) FOVEAL_COLUMNS_192(F) F(96, 97, 98, 99)
#define FOVEAL_COLUMNS_208(F) FOVEAL_COLUMNS_200(F) F(100, 101, 102, 103)
#define FOVEAL_COLUMNS_216(F) FOVEAL_COLUMNS_208(F) F(104, 105, 106, 107)
#define FOVEAL_COLUMNS_224(F) FOVEAL_COLUMNS_216(F) F(108, 109, 110, 111)
#define FOVEAL_COLUMNS_232(F) FOVEAL_COLUMNS_224(F) F(112, 113, 114, 115)
#define FOVEAL_COLUMNS_240(F) FOVEAL_COLUMNS_232(F) F(116, 117, 118, 119)
#define FOVEAL_COLUMNS_248(F) FOVEAL_COLUMNS_240(F) F(120, 121, 122, 123)
#define FOVEAL_COLUMNS_256(F) FOVEAL_COLUMNS_248(F) F(124, 125, 126, 127)

#define FOVEAL_NAME(a, b, c, d) ", %" #a ", %" #b ", %" #c ", %" #d
#define FOVEAL_BIND(i, j, k, l) , "+f"(d[i]), "+f"(d[j]), "+f"(d[k]), "+f"(d[l])
#define FOVEAL_OPENING(n, types, accumulate)                                                      \
  "{.reg .pred p; setp.ne.u32 p, %" #accumulate ", 0;\n"                                          \
  "wgmma.mma_async.sync.aligned.m64n" #n "%" #types                                               \
  " {%0, %1, %2, %3" FOVEAL_COLUMNS_##n(FOVEAL_NAME) "}, "
#define FOVEAL_ACCUMULATOR(n)                                                                     \
  "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) FOVEAL_COLUMNS_##n(FOVEAL_BIND)

#define FOVEAL_WGMMA(n, types, add, b_tile, b_flag, a0, a1, a2, a3)                               \
  template <>                                                                                     \
  struct Wgmma<n> {                                                                               \
    template <Scalar kType, bool kTransposedA, bool kTransposedB>                                 \
    FOVEAL_INLINE static void from_shared(float* d, u64 a, u64 b, bool accumulate) {              \
      asm volatile(FOVEAL_OPENING(n, types, add)                                                  \
                   "%" #a0 ", %" #b_tile ", p, 1, 1%" #a1 "%" #b_flag ";}"                        \
                   : FOVEAL_ACCUMULATOR(n)                                                        \
                   : "C"(wgmma_text::kTypes<kType>), "r"(u32{accumulate}), "l"(b),                \
                     "C"(wgmma_text::kFlag<kType, kTransposedB>), "l"(a),                         \
                     "C"(wgmma_text::kFlag<kType, kTransposedA>));                                \
    }                                                                                             \
    template <Scalar kType, bool kTransposedB>                                                    \
    FOVEAL_INLINE static void from_registers(float* d, const u32* a, u64 b, bool accumulate) {    \
      asm volatile(FOVEAL_OPENING(n, types, add)                                                  \
                   "{%" #a0 ", %" #a1 ", %" #a2 ", %" #a3 "}, "                              \
                   "%" #b_tile ", p, 1, 1%" #b_flag ";}"                                          \
                   : FOVEAL_ACCUMULATOR(n)                                                        \
                   : "C"(wgmma_text::kTypes<kType>), "r"(u32{accumulate}), "l"(b),                \
                     "C"(wgmma_text::kFlag<kType, kTransposedB>),                                 \
                     "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]));                                 \
    }                                                                                             \
  };

FOVEAL_WGMMA(8, 4, 5, 6, 7, 8, 9, 10, 11)
FOVEAL_WGMMA(16, 8, 9, 10, 11, 12, 13, 14, 15)
FOVEAL_WGMMA(24, 12, 13, 14, 15, 16, 17, 18, 19)
FOVEAL_WGMMA(32, 16, 17, 18, 19, 20, 21, 22, 23)
FOVEAL_WGMMA(40, 20, 21, 22, 23, 24, 25, 26, 27)
FOVEAL_WGMMA(48, 24, 25, 26, 27, 28, 29, 30, 31)
FOVEAL_WGMMA(56, 28, 29, 30, 31, 32, 33, 34, 35)
FOVEAL_WGMMA(64, 32, 33, 34, 35, 36, 37, 38, 39)
FOVEAL_WGMMA(72, 36, 37, 38, 39, 40, 41, 42, 43)
FOVEAL_WGMMA(80, 40, 41, 42, 43, 44, 45, 46, 47)
FOVEAL_WGMMA(88, 44, 45, 46, 47, 48, 49, 50, 51)
FOVEAL_WGMMA(96, 48, 49, 50, 51, 52, 53, 54, 55)
FOVEAL_WGMMA(104, 52, 53, 54, 55, 56, 57, 58, 59)
FOVEAL_WGMMA(112, 56, 57, 58, 59, 60, 61, 62, 63)
FOVEAL_WGMMA(120, 60, 61, 62, 63, 64, 65, 66, 67)
FOVEAL_WGMMA(128, 64, 65, 66, 67, 68, 69, 70, 71)
FOVEAL_WGMMA(136, 68, 69, 70, 71, 72, 73, 74, 75)
FOVEAL_WGMMA(144, 72, 73, 74, 75, 76, 77, 78, 79)
FOVEAL_WGMMA(152, 76, 77, 78, 79, 80, 81, 82, 83)
FOVEAL_WGMMA(160, 80, 81, 82, 83, 84, 85, 86, 87)
FOVEAL_WGMMA(168, 84, 85, 86, 87, 88, 89, 90, 91)
FOVEAL_WGMMA(176, 88, 89, 90, 91, 92, 93, 94, 95)
FOVEAL_WGMMA(184, 92, 93, 94, 95, 96, 97, 98, 99)
FOVEAL_WGMMA(192, 96, 97, 98, 99, 100, 101, 102, 103)
FOVEAL_WGMMA(200, 100, 101, 102, 103, 104, 105, 106, 107)
FOVEAL_WGMMA(208, 104, 105, 106, 107, 108, 109, 110, 111)
FOVEAL_WGMMA(216, 108, 109, 110, 111, 112, 113, 114, 115)
FOVEAL_WGMMA(224, 112, 113, 114, 115, 116, 117, 118, 119)
FOVEAL_WGMMA(232, 116, 117, 118, 119, 120, 121, 122, 123)
FOVEAL_WGMMA(240, 120, 121, 122, 123, 124, 125, 126, 127)
FOVEAL_WGMMA(248, 124, 125, 126, 127, 128, 129, 130, 131)
FOVEAL_WGMMA(256, 128, 129, 130, 131, 132, 133, 134, 135)
// clang-format on

}  // namespace foveal::cuda
