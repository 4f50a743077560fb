// Integers and small arithmetic for code that the host compiler, NVRTC, hipRTC and SYCL all build.
// Nothing in this folder includes a standard header: NVRTC has none.
#pragma once

#if defined(__CUDACC__) || defined(__HIP__)
#define FOVEAL_INLINE __device__ __forceinline__
#else
#define FOVEAL_INLINE inline __attribute__((always_inline))
#endif

namespace foveal::portable {

using i8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned int;
using i64 = long;
using u64 = unsigned long;
static_assert(sizeof(i64) == 8);

/// The values of foveal::DType.
enum class Scalar : i32 { none, f16, bf16, f32, f64, e4m3, i8, i32, i64, boolean, e5m2 };

FOVEAL_INLINE constexpr i32 bytes_of(Scalar type) {
  switch (type) {
    case Scalar::none:
      return 0;
    case Scalar::f16:
    case Scalar::bf16:
      return 2;
    case Scalar::f32:
    case Scalar::i32:
      return 4;
    case Scalar::f64:
    case Scalar::i64:
      return 8;
    default:
      return 1;
  }
}

/// The types that a cache stores under a scale.
FOVEAL_INLINE constexpr bool is_quantised(Scalar type) {
  return type == Scalar::e4m3 || type == Scalar::e5m2 || type == Scalar::i8;
}

inline constexpr float kLog2E = 1.4426950408889634F;
inline constexpr float kLn2 = 0.6931471805599453F;

template <class T>
FOVEAL_INLINE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
FOVEAL_INLINE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

template <class T>
FOVEAL_INLINE constexpr T clamped(T value, T low, T high) {
  return lesser(greater(value, low), high);
}

template <class T>
FOVEAL_INLINE constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
FOVEAL_INLINE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

/// Divides a non-negative i32 by a run-time constant with one multiplication: GPUs have no
/// integer divider.
struct Divisor {
  i32 value = 1;
  u32 multiplier = 1U << 31U;
  u32 shift = 31;

  constexpr Divisor() = default;
  FOVEAL_INLINE constexpr explicit Divisor(i32 divisor) : value(divisor) {
    while ((i64{1} << (shift - 31)) < divisor) ++shift;
    multiplier = static_cast<u32>(ceil_div(u64{1} << shift, static_cast<u64>(divisor)));
  }

  [[nodiscard]] FOVEAL_INLINE constexpr i32 quotient(i32 n) const {
    return static_cast<i32>((static_cast<u64>(static_cast<u32>(n)) * multiplier) >> shift);
  }
  [[nodiscard]] FOVEAL_INLINE constexpr i32 remainder(i32 n) const {
    return n - quotient(n) * value;
  }
};

/// The integers from `begin` up to, but not including, `end`.
struct Range {
  i32 begin = 0;
  i32 end = 0;

  [[nodiscard]] FOVEAL_INLINE constexpr i32 size() const { return end > begin ? end - begin : 0; }
  [[nodiscard]] FOVEAL_INLINE constexpr bool contains(i32 n) const { return begin <= n && n < end; }
};

FOVEAL_INLINE constexpr Range intersection(Range a, Range b) {
  return {greater(a.begin, b.begin), lesser(a.end, b.end)};
}

}  // namespace foveal::portable
