// A float64 kept as its bits, so that a GPU without float64 can still read it as a float.
#pragma once

#include "base/convert.h"

namespace foveal::portable {

struct Binary64 {
  u64 bits = 0x3FF0000000000000;  // 1.

  /// By integers alone. It rounds as a cast does, but flushes subnormal results to zero.
  [[nodiscard]] FOVEAL_INLINE float narrowed() const {
    constexpr u64 kRebias = u64{1023 - 127} << 52U;
    const u32 sign = static_cast<u32>(bits >> 32U) & kSignBit;
    const u64 magnitude = bits << 1U >> 1U;
    if (magnitude > u64{0x7FF} << 52U) return float_of(sign | kNanBits);
    if (magnitude < kRebias + (u64{1} << 52U)) return float_of(sign);
    const u64 rounded = (magnitude - kRebias + 0x0FFFFFFF + (magnitude >> 29U & 1U)) >> 29U;
    return float_of(sign | static_cast<u32>(lesser<u64>(rounded, kInfinityBits)));
  }

  template <class Real>
  [[nodiscard]] FOVEAL_INLINE Real as() const {
#if defined(__CUDACC__)
    return static_cast<Real>(__longlong_as_double(static_cast<long long>(bits)));
#elif defined(__SYCL_DEVICE_ONLY__)
    if constexpr (sizeof(Real) == 4) {
      return narrowed();
    } else {
      return __builtin_bit_cast(Real, bits);
    }
#else
    return static_cast<Real>(__builtin_bit_cast(double, bits));
#endif
  }
};

}  // namespace foveal::portable
