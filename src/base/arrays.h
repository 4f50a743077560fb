// Arrays as kernels see them: fixed axes, strides in elements, zero along a broadcast axis.
#pragma once

#include "base/integers.h"

namespace foveal::portable {

/// An array over [batch, head, seq, dim], whatever the order in memory. An absent one has no dtype.
struct Array {
  void* data = nullptr;
  i64 batch = 0;
  i64 head = 0;
  i64 seq = 0;
  i64 dim = 0;
  Scalar dtype = Scalar::none;
  i32 alignment = 0;  ///< Of `data`, in bytes: a power of two, at most 16.

  FOVEAL_INLINE constexpr explicit operator bool() const { return dtype != Scalar::none; }
  [[nodiscard]] FOVEAL_INLINE constexpr i64 offset(i64 b, i64 h, i64 s, i64 d = 0) const {
    return b * batch + h * head + s * seq + d * dim;
  }
};

/// With `seq` and `dim` exchanged.
FOVEAL_INLINE constexpr Array transposed(const Array& x) {
  return {x.data, x.batch, x.head, x.dim, x.seq, x.dtype, x.alignment};
}

/// An int32 or int64 array of one or two axes, naturally aligned. Its values are not trusted.
struct Indices {
  const void* data = nullptr;
  i64 row = 0;
  i64 column = 0;
  Scalar dtype = Scalar::none;
  i32 columns = 0;

  FOVEAL_INLINE constexpr explicit operator bool() const { return dtype != Scalar::none; }
  [[nodiscard]] FOVEAL_INLINE i64 at(i64 r, i64 c = 0) const {
    const i64 index = r * row + c * column;
    return dtype == Scalar::i64 ? static_cast<const i64*>(data)[index]
                                : static_cast<const i32*>(data)[index];
  }
};

}  // namespace foveal::portable
