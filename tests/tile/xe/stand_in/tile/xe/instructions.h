// Stands in for src/tile/xe/instructions.h on Intel's CPU runtime, by the extensions'
// specifications. A block load that breaks one of their restrictions gives NaN.
//
// FOVEAL_PLANT_WRONG_LAYOUT exchanges the two rows in each word of DPAS's right operand.
#pragma once

#include "tile/xe/vectors.h"

// The CPU runtime would take minutes over a kernel with a copy of these at each use.
#define FOVEAL_XE_REPEATED inline __attribute__((noinline))

namespace foveal::oneapi::xe {

// The CPU's driver refuses a kernel that asks for more registers.
inline constexpr sycl::ext::oneapi::experimental::properties kKernelProperties{
    sycl::ext::oneapi::experimental::sub_group_size<kLanes>};

inline bool has_instructions(const sycl::device& /*device*/) { return true; }

namespace stand_in {

#ifdef FOVEAL_PLANT_WRONG_LAYOUT
inline constexpr i32 kLowRow = 1;
#else
inline constexpr i32 kLowRow = 0;
#endif

template <Scalar kType>
FOVEAL_INLINE float widen(u32 bits) {
  if constexpr (kType == Scalar::bf16) return from_bf16(static_cast<u16>(bits));
  return __builtin_bit_cast(_Float16, static_cast<u16>(bits));
}

FOVEAL_INLINE bool is_legal(const Surface& from, i32 x_bytes) {
  const XeExtent& e = from.extent;
  return from.address % 64 == 0 && x_bytes % 4 == 0 && e.width >= 64 && e.width % 4 == 0 &&
         e.height > 0 && e.height <= 1 << 24 && e.pitch >= e.width && e.pitch % 16 == 0 &&
         e.pitch <= 1 << 24;
}

/// The elements at (x, y) and at the seven places after it, each `right` and `down` from the last.
template <class T>
FOVEAL_XE_REPEATED Vector<T, 8> eight(u64 address, i32 width, i32 height, i32 pitch, bool legal,
                                      i32 x, i32 y, i32 right, i32 down) {
  Vector<T, 8> elements;
  FOVEAL_UNROLL
  for (i32 i = 0; i < 8; ++i, x += right, y += down) {
    const i32 byte = x * i32{sizeof(T)};
    const bool inside = legal && Range{0, width}.contains(byte) && Range{0, height}.contains(y);
    elements[i] = inside ? *global_at<T>(address + i64{y} * pitch + byte) : legal ? T{0} : T(~T{0});
  }
  return elements;
}

}  // namespace stand_in

template <Scalar kType>
FOVEAL_XE_REPEATED Block dpas(Left a, Right b, Block sums) {
  using namespace stand_in;
  float column[16];
  FOVEAL_UNROLL
  for (i32 k = 0; k < 16; ++k) column[k] = widen<kType>(b[k / 2] >> (k % 2 == kLowRow ? 0 : 16));
  FOVEAL_UNROLL
  for (i32 m = 0; m < 8; ++m) {
    const float own = widen<kType>(a[m]);
    FOVEAL_UNROLL
    for (i32 k = 0; k < 16; ++k) sums[m] += from_lane(own, k) * column[k];
  }
  return sums;
}

template <BlockLoad kLoad, BlockShape kShape, class Operand, i32 kOperands>
FOVEAL_INLINE void load_blocks(const Surface& from, i32 x, i32 y, Operand (&to)[kOperands]) {
  const i32 lane = SubGroup::index();
  const bool legal = stand_in::is_legal(from, x * kShape.bytes);
  const auto eight = [&]<class T>(T, i32 column, i32 row, i32 right, i32 down) {
    return stand_in::eight<T>(from.address, from.extent.width, from.extent.height,
                              from.extent.pitch, legal, x + column, y + row, right, down);
  };
  constexpr i32 kDown = kOperands / kShape.count;
  FOVEAL_UNROLL
  for (i32 i = 0; i < kOperands; ++i) {
    const i32 column = i / kDown * kShape.width + lane;
    if constexpr (kLoad == BlockLoad::transposed) {
      static_assert(kShape.bytes == 4 && kShape.width == 8 && kShape.height == 16 &&
                    kOperands == 1);
      to[i] = eight(u32{}, 0, lane, 1, 0);
    } else if constexpr (kLoad == BlockLoad::plain) {
      static_assert(kShape.bytes == 2 && kShape.width == 16 && kShape.height == 8 * kDown);
      to[i] = eight(u16{}, column, i % kDown * 8, 0, 1);
    } else {
      static_assert(kShape.bytes == 2 && kShape.width == 16 && kShape.height == 16 * kDown);
      const Right low = __builtin_convertvector(eight(u16{}, column, i % kDown * 16, 0, 2), Right);
      const Right high =
          __builtin_convertvector(eight(u16{}, column, i % kDown * 16 + 1, 0, 2), Right);
      to[i] = low | high << 16U;
    }
  }
}

template <BlockShape kShape>
FOVEAL_INLINE void prefetch_blocks(const Surface& /*from*/, i32 /*x*/, i32 /*y*/) {}

FOVEAL_XE_REPEATED Left load_local_block(Local<const u16> from) {
  Left block;
  FOVEAL_UNROLL
  for (i32 m = 0; m < 8; ++m) block[m] = from[m * kLanes + SubGroup::index()];
  return block;
}

}  // namespace foveal::oneapi::xe
