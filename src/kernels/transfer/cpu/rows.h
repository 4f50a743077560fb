// Moves one strided row between its stored type and a buffer, in loops that compilers vectorise.
#pragma once

#include <type_traits>

#include "base/packs.h"

namespace foveal::cpu {

using portable::i32;
using portable::i64;
using portable::Scalar;

/// One head's channels.
struct Row {
  char* data;
  Scalar dtype;
  i64 stride;
};

/// Calls action(type, stride) with the type as a constant, and the stride too if it is 1.
template <class Action>
FOVEAL_INLINE void with_layout(const Row& row, Action action) {
  const auto with_stride = [&]<Scalar kType>() __attribute__((always_inline)) {
    if (row.stride == 1)
      return action(portable::Element<kType>{}, std::integral_constant<i64, 1>{});
    action(portable::Element<kType>{}, row.stride);
  };
  switch (row.dtype) {
    case Scalar::f16:
      return with_stride.template operator()<Scalar::f16>();
    case Scalar::bf16:
      return with_stride.template operator()<Scalar::bf16>();
    case Scalar::e4m3:
      return with_stride.template operator()<Scalar::e4m3>();
    case Scalar::e5m2:
      return with_stride.template operator()<Scalar::e5m2>();
    case Scalar::i8:
      return with_stride.template operator()<Scalar::i8>();
    case Scalar::f64:
      return with_stride.template operator()<Scalar::f64>();
    default:
      return with_stride.template operator()<Scalar::f32>();
  }
}

template <class Real>
FOVEAL_INLINE void read_row(const Row& row, i32 count, Real* __restrict values) {
  const char* data = row.data;
  with_layout(
      row, [=]<class Element>(Element, auto stride) __attribute__((always_inline)) {
        for (i32 i = 0; i < count; ++i) {
          values[i] = static_cast<Real>(
              Element::widen(portable::read_element<typename Element::Stored>(data, i * stride)));
        }
      });
}

template <class Real>
FOVEAL_INLINE void write_row(const Row& row, i32 count, const Real* __restrict values, float gain) {
  char* data = row.data;
  with_layout(
      row, [=]<class Element>(Element, auto stride) __attribute__((always_inline)) {
        for (i32 i = 0; i < count; ++i) {
          const auto value = static_cast<typename Element::Real>(values[i] * gain);
          portable::write_element(data, i * stride, Element::narrow(value));
        }
      });
}

/// Keeps every bit. The rows have one dtype.
FOVEAL_INLINE void copy_row(const Row& from, const Row& to, i32 begin, i32 end) {
  const i64 bytes = portable::bytes_of(from.dtype);
  if (from.stride == 1 && to.stride == 1) {
    __builtin_memcpy(to.data + begin * bytes, from.data + begin * bytes, (end - begin) * bytes);
    return;
  }
  for (i32 i = begin; i < end; ++i) {
    __builtin_memcpy(to.data + i * to.stride * bytes, from.data + i * from.stride * bytes, bytes);
  }
}

}  // namespace foveal::cpu
