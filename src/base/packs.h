// A few consecutive elements of a type known at compile time, moved with one access.
#pragma once

#include "base/convert.h"

// A GPU keeps an array in registers only if every loop over it is unrolled.
#if defined(__CUDACC__) || defined(__AMDGCN__) || defined(__SYCL_DEVICE_ONLY__)
#define FOVEAL_UNROLL_ON_GPU _Pragma("unroll")
#else
#define FOVEAL_UNROLL_ON_GPU
#endif

namespace foveal::portable {

/// How a type is stored, and the narrowest type in which to compute with it.
template <Scalar kType>
struct Element;

template <>
struct Element<Scalar::f16> {
  using Stored = u16;
  using Real = float;
  static FOVEAL_INLINE float widen(u16 stored) { return from_f16(stored); }
  static FOVEAL_INLINE u16 narrow(float value) { return to_f16(value); }
};

template <>
struct Element<Scalar::bf16> {
  using Stored = u16;
  using Real = float;
  static FOVEAL_INLINE float widen(u16 stored) { return from_bf16(stored); }
  static FOVEAL_INLINE u16 narrow(float value) { return to_bf16(value); }
};

template <>
struct Element<Scalar::e4m3> {
  using Stored = u8;
  using Real = float;
  static FOVEAL_INLINE float widen(u8 stored) { return from_e4m3(stored); }
  static FOVEAL_INLINE u8 narrow(float value) { return to_e4m3(value); }
};

template <>
struct Element<Scalar::e5m2> {
  using Stored = u8;
  using Real = float;
  static FOVEAL_INLINE float widen(u8 stored) { return from_e5m2(stored); }
  static FOVEAL_INLINE u8 narrow(float value) { return to_e5m2(value); }
};

template <>
struct Element<Scalar::i8> {
  using Stored = i8;
  using Real = float;
  static FOVEAL_INLINE float widen(i8 stored) { return stored; }
  static FOVEAL_INLINE i8 narrow(float value) { return to_i8(value); }
};

template <class T>
struct PlainElement {
  using Stored = T;
  using Real = T;
  static FOVEAL_INLINE T widen(T stored) { return stored; }
  static FOVEAL_INLINE T narrow(T value) { return value; }
};

template <>
struct Element<Scalar::f32> : PlainElement<float> {};
template <>
struct Element<Scalar::f64> : PlainElement<double> {};

/// The widest access of a GPU thread.
inline constexpr i32 kAccessBytes = 16;
inline constexpr i32 kMaxPackWidth = 8;

/// Whether every pack of `width` channels is contiguous and aligned for the widest access.
FOVEAL_INLINE constexpr bool packs_fit(const Array& array, i32 width) {
  if (!array) return true;
  const i32 bytes = lesser(width * bytes_of(array.dtype), kAccessBytes);
  const i32 elements = bytes / bytes_of(array.dtype);
  return array.dim == 1 && array.alignment >= bytes && array.batch % elements == 0 &&
         array.head % elements == 0 && array.seq % elements == 0;
}

template <Scalar kType, i32 kWidth>
struct alignas(lesser(kWidth* bytes_of(kType), kAccessBytes)) Pack {
  typename Element<kType>::Stored stored[kWidth];

  /// `index` counts elements, and is a multiple of kWidth.
  static FOVEAL_INLINE Pack read(const void* data, i64 index) {
    return read_element<Pack>(static_cast<const char*>(data) + index * bytes_of(kType), 0);
  }
  FOVEAL_INLINE void write(void* data, i64 index) const {
    write_element(static_cast<char*>(data) + index * bytes_of(kType), 0, *this);
  }

  template <class Real>
  FOVEAL_INLINE void widen(Real* values) const {
    FOVEAL_UNROLL_ON_GPU
    for (i32 i = 0; i < kWidth; ++i) {
      values[i] = static_cast<Real>(Element<kType>::widen(stored[i]));
    }
  }

  template <class Real>
  static FOVEAL_INLINE Pack narrow(const Real* values) {
    Pack pack;
    FOVEAL_UNROLL_ON_GPU
    for (i32 i = 0; i < kWidth; ++i) pack.stored[i] = Element<kType>::narrow(values[i]);
    return pack;
  }
};

}  // namespace foveal::portable
