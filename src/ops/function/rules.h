// What each operation of a caller's function gives. The CPU applies these to vectors, and the
// source that is generated for a GPU calls them. None traps, whatever its operands are.
#pragma once

#include "base/math.h"
#include "ops/function/arguments.h"

namespace foveal::portable {

/// Values are i32, i64 or float; a boolean is an i32 that is 0 or 1.
enum class Opcode : i32 {
  // No operands.
  score,
  batch,
  head,
  query,
  key,
  constant,
  extent,  ///< The size of an axis of a captured array.
  // An i32 for each axis.
  load,
  // To any type.
  convert,
  // Two of a type, to a boolean.
  less,
  less_equal,
  equal,
  not_equal,
  // A boolean, and two of a type.
  where,
  // Two of a type, to that type.
  add,
  subtract,
  multiply,
  floor_divide,
  remainder,
  trunc_divide,
  fmod,
  power,
  minimum,
  maximum,
  // The same, for integers.
  bitwise_and,
  bitwise_or,
  bitwise_xor,
  left_shift,
  right_shift,
  // One of a type.
  negative,
  abs,
  // Two floats.
  divide,
  // One float.
  floor,
  ceil,
  trunc,
  round,
  sqrt,
  exp,
  exp2,
  expm1,
  log,
  log2,
  log1p,
  tanh,
  sin,
  cos,
  atan,
  erf,
};

inline constexpr i32 kOpcodes = static_cast<i32>(Opcode::erf) + 1;

FOVEAL_INLINE constexpr bool compares(Opcode op) {
  return op >= Opcode::less && op <= Opcode::not_equal;
}
FOVEAL_INLINE constexpr bool is_bitwise(Opcode op) {
  return op >= Opcode::bitwise_and && op <= Opcode::right_shift;
}
FOVEAL_INLINE constexpr bool is_unary(Opcode op) {
  return op >= Opcode::negative && op != Opcode::divide;
}

template <class T>
inline constexpr bool kIsReal = static_cast<T>(0.5F) != 0;

FOVEAL_INLINE bool is_nan(float x) { return x != x; }

/// Sums and products of these wrap round.
FOVEAL_INLINE u32 wrapping(i32 x) { return static_cast<u32>(x); }
FOVEAL_INLINE u64 wrapping(i64 x) { return static_cast<u64>(x); }

/// As in NumPy, a divisor of zero gives zero.
template <Opcode kOp, class T>
FOVEAL_INLINE T divide_integers(T a, T b) {
  const bool special = b == 0 || b == -1;
  const T quotient = special ? static_cast<T>(wrapping(a) * wrapping(b)) : a / b;
  const T rest = special ? 0 : a % b;
  const bool rounded_up = rest != 0 && (rest < 0) != (b < 0);
  if constexpr (kOp == Opcode::floor_divide) return rounded_up ? quotient - 1 : quotient;
  if constexpr (kOp == Opcode::remainder) return rounded_up ? rest + b : rest;
  return kOp == Opcode::trunc_divide ? quotient : rest;
}

template <Opcode kOp>
FOVEAL_INLINE float divide_reals(float a, float b) {
  if constexpr (kOp == Opcode::trunc_divide) return FOVEAL_LIBM(truncf)(a / b);
  const float rest = FOVEAL_LIBM(fmodf)(a, b);
  const bool rounded_up = rest != 0 && (rest < 0) != (b < 0);
  if constexpr (kOp == Opcode::floor_divide) {
    // Rounding a / b could carry it up to the next integer.
    return b == 0 ? a / b : FOVEAL_LIBM(rintf)((a - rest) / b) - (rounded_up ? 1.0F : 0.0F);
  }
  return kOp == Opcode::remainder && rounded_up ? rest + b : rest;
}

/// As in torch, a negative exponent gives zero unless the base is 1 or -1.
template <class T>
FOVEAL_INLINE T integer_power(T base, T exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  auto result = wrapping(T{1});
  auto square = wrapping(base);
  for (auto bits = wrapping(exponent); bits != 0; bits >>= 1U, square *= square) {
    if ((bits & 1U) != 0) result *= square;
  }
  return static_cast<T>(result);
}

template <Opcode kOp, class T>
FOVEAL_INLINE T on_integers(T a, T b) {
  constexpr u32 kBits = 8 * sizeof(T);
  if constexpr (kOp == Opcode::add) return static_cast<T>(wrapping(a) + wrapping(b));
  if constexpr (kOp == Opcode::subtract) return static_cast<T>(wrapping(a) - wrapping(b));
  if constexpr (kOp == Opcode::multiply) return static_cast<T>(wrapping(a) * wrapping(b));
  if constexpr (kOp >= Opcode::floor_divide && kOp <= Opcode::fmod)
    return divide_integers<kOp>(a, b);
  if constexpr (kOp == Opcode::power) return integer_power(a, b);
  if constexpr (kOp == Opcode::minimum) return lesser(a, b);
  if constexpr (kOp == Opcode::maximum) return greater(a, b);
  if constexpr (kOp == Opcode::bitwise_and) return a & b;
  if constexpr (kOp == Opcode::bitwise_or) return a | b;
  if constexpr (kOp == Opcode::bitwise_xor) return a ^ b;
  if constexpr (kOp == Opcode::left_shift) {
    return wrapping(b) < kBits ? static_cast<T>(wrapping(a) << wrapping(b)) : 0;
  }
  if constexpr (kOp == Opcode::right_shift) return a >> (wrapping(b) < kBits ? b : T{kBits - 1});
  if constexpr (kOp == Opcode::negative) return static_cast<T>(0 - wrapping(a));
  if constexpr (kOp == Opcode::abs) return a < 0 ? static_cast<T>(0 - wrapping(a)) : a;
}

template <Opcode kOp>
FOVEAL_INLINE float on_reals(float a, float b) {
  if constexpr (kOp == Opcode::add) return a + b;
  if constexpr (kOp == Opcode::subtract) return a - b;
#ifdef __CUDACC__
  // It is never fused with a sum, which would round otherwise than torch and the CPU do.
  if constexpr (kOp == Opcode::multiply) return __fmul_rn(a, b);
#else
  if constexpr (kOp == Opcode::multiply) return a * b;
#endif
  if constexpr (kOp == Opcode::divide) return a / b;
  if constexpr (kOp >= Opcode::floor_divide && kOp <= Opcode::fmod) return divide_reals<kOp>(a, b);
  if constexpr (kOp == Opcode::power) return FOVEAL_LIBM(powf)(a, b);
  if constexpr (kOp == Opcode::minimum) return a < b || is_nan(a) ? a : b;
  if constexpr (kOp == Opcode::maximum) return a > b || is_nan(a) ? a : b;
  if constexpr (kOp == Opcode::negative) return -a;
  if constexpr (kOp == Opcode::abs) return FOVEAL_LIBM(fabsf)(a);
  if constexpr (kOp == Opcode::floor) return FOVEAL_LIBM(floorf)(a);
  if constexpr (kOp == Opcode::ceil) return FOVEAL_LIBM(ceilf)(a);
  if constexpr (kOp == Opcode::trunc) return FOVEAL_LIBM(truncf)(a);
  if constexpr (kOp == Opcode::round) return FOVEAL_LIBM(rintf)(a);
  if constexpr (kOp == Opcode::sqrt) return FOVEAL_LIBM(sqrtf)(a);
  if constexpr (kOp == Opcode::exp) return FOVEAL_LIBM(expf)(a);
  if constexpr (kOp == Opcode::exp2) return FOVEAL_LIBM(exp2f)(a);
  if constexpr (kOp == Opcode::expm1) return FOVEAL_LIBM(expm1f)(a);
  if constexpr (kOp == Opcode::log) return FOVEAL_LIBM(logf)(a);
  if constexpr (kOp == Opcode::log2) return FOVEAL_LIBM(log2f)(a);
  if constexpr (kOp == Opcode::log1p) return FOVEAL_LIBM(log1pf)(a);
  if constexpr (kOp == Opcode::tanh) return FOVEAL_LIBM(tanhf)(a);
  if constexpr (kOp == Opcode::sin) return FOVEAL_LIBM(sinf)(a);
  if constexpr (kOp == Opcode::cos) return FOVEAL_LIBM(cosf)(a);
  if constexpr (kOp == Opcode::atan) return FOVEAL_LIBM(atanf)(a);
  if constexpr (kOp == Opcode::erf) return FOVEAL_LIBM(erff)(a);
}

/// Any operation from Opcode::less on, but Opcode::where.
template <Opcode kOp, class T>
FOVEAL_INLINE auto operate(T a, T b = {}) {
  if constexpr (kOp == Opcode::less) {
    return static_cast<i32>(a < b);
  } else if constexpr (kOp == Opcode::less_equal) {
    return static_cast<i32>(a <= b);
  } else if constexpr (kOp == Opcode::equal) {
    return static_cast<i32>(a == b);
  } else if constexpr (kOp == Opcode::not_equal) {
    return static_cast<i32>(a != b);
  } else if constexpr (kIsReal<T>) {
    return on_reals<kOp>(a, b);
  } else {
    return on_integers<kOp>(a, b);
  }
}

inline constexpr i64 kLargestI64 = 0x7FFFFFFFFFFFFFFF;

/// A float becomes only an i64: it saturates, and NaN becomes 0.
template <class To, class From>
FOVEAL_INLINE To converted(From x) {
  if constexpr (kIsReal<From> && !kIsReal<To>) {
    if (FOVEAL_LIBM(fabsf)(x) < 0x1p63F) return static_cast<To>(x);
    return x > 0 ? kLargestI64 : x < 0 ? -kLargestI64 - 1 : 0;
  } else {
    return static_cast<To>(x);
  }
}

/// The offset of an index along one axis. Whatever the index is, that is in bounds.
FOVEAL_INLINE i64 offset_along(const Captured& array, i32 axis, i32 index) {
  return lesser(wrapping(index), wrapping(array.sizes[axis] - 1)) * array.strides[axis];
}

template <Scalar kType>
FOVEAL_INLINE auto captured_element(const void* data, i64 offset) {
  if constexpr (kType == Scalar::boolean) {
    return static_cast<i32>(read_element<u8>(data, offset) != 0);
  } else if constexpr (kType == Scalar::i8) {
    return static_cast<i32>(read_element<i8>(data, offset));
  } else if constexpr (kType == Scalar::i32) {
    return read_element<i32>(data, offset);
  } else if constexpr (kType == Scalar::i64) {
    return read_element<i64>(data, offset);
  } else if constexpr (kType == Scalar::f64) {
    return static_cast<float>(read_element<double>(data, offset));
  } else {
    return load(data, kType, offset);
  }
}

}  // namespace foveal::portable
