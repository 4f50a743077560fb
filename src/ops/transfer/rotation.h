// The arithmetic of rotary embeddings.
//
// Without a table, an angle is a 64-bit fraction of a full turn. A position times a frequency then
// wraps by itself, exactly, so position 1,000,000 is as accurate as position 1 with no float64.
#pragma once

#include "base/binary64.h"

namespace foveal::portable {

inline constexpr i32 kMaxFrequencies = 256;

struct Rotation {
  Array cos, sin;  ///< [batch, -, position, pair]. Absent if the angles come from frequencies.
  Binary64 magnitude;
  i64 first_position = 0;  ///< The valid positions, inclusive.
  i64 last_position = 0;
  i32 pairs = 0;        ///< 0 for no rotation.
  i32 interleaved = 0;  ///< 0 or 1.

  [[nodiscard]] FOVEAL_INLINE constexpr bool covers(i64 position) const {
    return first_position <= position && position <= last_position;
  }
};

/// Multiplies a pair of channels, read as a complex number, by cos + i sin.
template <class Real>
struct Turn {
  Real cos;
  Real sin;

  FOVEAL_INLINE void apply(Real& x, Real& y) const {
    const Real rotated_x = x * cos - y * sin;
    y = x * sin + y * cos;
    x = rotated_x;
  }
};

/// Within one last place. A GPU's correctly rounded division costs as much as a whole turn.
template <class Real>
FOVEAL_INLINE Real reciprocal(Real value) {
#ifdef __CUDACC__
  if constexpr (sizeof(Real) == 4) return __fdividef(1, value);
#endif
  return 1 / value;
}

/// `to` after the true inverse of `from`: a factor that both carry, such as YaRN's, cancels.
template <class Real>
FOVEAL_INLINE Turn<Real> turn_between(const Turn<Real>& from, const Turn<Real>& to) {
  const Real inverse_norm = reciprocal(from.cos * from.cos + from.sin * from.sin);
  return {(to.cos * from.cos + to.sin * from.sin) * inverse_norm,
          (to.sin * from.cos - to.cos * from.sin) * inverse_norm};
}

/// 1 - x^2 / (n (n + 1)) (1 - x^2 / ((n + 2) (n + 3)) (...)): cos x for n = 1, sin x / x for n = 2.
template <i32 kN, i32 kTerms, class Real>
FOVEAL_INLINE Real taylor_series(Real square) {
  if constexpr (kTerms == 0) {
    return 1;
  } else {
    constexpr Real kRatio = Real{1} / (kN * (kN + 1));
    return 1 - square * kRatio * taylor_series<kN + 2, kTerms - 1>(square);
  }
}

/// The turn by `phase` / 2^64 of a circle, accurate to Real's last places.
template <class Real>
FOVEAL_INLINE Turn<Real> turn_of_phase(u64 phase, Real magnitude) {
  constexpr bool kWide = sizeof(Real) == 8;
  constexpr i32 kTerms = kWide ? 8 : 4;  // Enough within 45 degrees of an axis.
  constexpr double kRadiansPerUnit = 6.283185307179586476925 / 0x1p64;
  const u64 quadrant = (phase + (u64{1} << 61U)) >> 62U;
  const i64 rest = static_cast<i64>(phase - (quadrant << 62U));
  const Real angle = kWide ? static_cast<Real>(rest) * static_cast<Real>(kRadiansPerUnit)
                           : static_cast<Real>(static_cast<i32>(rest >> 30)) *
                                 static_cast<Real>(kRadiansPerUnit * 0x1p30);
  const Real signed_magnitude = (quadrant & 2U) != 0 ? -magnitude : magnitude;
  const Real cos = signed_magnitude * taylor_series<1, kTerms>(angle * angle);
  const Real sin = signed_magnitude * angle * taylor_series<2, kTerms>(angle * angle);
  return (quadrant & 1U) != 0 ? Turn<Real>{-sin, cos} : Turn<Real>{cos, sin};
}

}  // namespace foveal::portable
