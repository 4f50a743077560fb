// Bounds on what an operation on integers gives, from bounds on its operands.
//
// Over all the indices that a call can have, they say which values need only 32 bits. Over a block
// of queries and keys, they mostly say whether a mask admits all of it or none, at the cost of one
// evaluation. They are never too narrow, and a real is taken to be anything.
#pragma once

#include "ops/function/rules.h"

namespace foveal::portable {

/// Both ends belong to it.
struct Interval {
  i64 low = -kLargestI64 - 1;
  i64 high = kLargestI64;

  [[nodiscard]] FOVEAL_INLINE constexpr bool is_point() const { return low == high; }
  /// Whether an integer of so many bits, its sign among them, holds each value.
  [[nodiscard]] FOVEAL_INLINE constexpr bool fits(i32 bits) const {
    return low >= -(i64{1} << (bits - 1)) && high < i64{1} << (bits - 1);
  }
};

FOVEAL_INLINE constexpr Interval interval_of(Range range) { return {range.begin, range.end - 1}; }

FOVEAL_INLINE constexpr Interval hull(Interval a, Interval b) {
  return {lesser(a.low, b.low), greater(a.high, b.high)};
}

/// For an operation that is monotonic in each operand.
template <Opcode kOp>
FOVEAL_INLINE Interval between_corners(Interval a, Interval b) {
  const auto along_a = [&](i64 second) {
    const i64 x = operate<kOp>(a.low, second);
    const i64 y = operate<kOp>(a.high, second);
    return Interval{lesser(x, y), greater(x, y)};
  };
  return b.is_point() ? along_a(b.low) : hull(along_a(b.low), along_a(b.high));
}

FOVEAL_INLINE Interval magnitudes(Interval a) {
  if (!a.fits(63)) return {};
  return {greater(greater(a.low, -a.high), i64{0}), greater(a.high, -a.low)};
}

/// From zero to either side, as far as `a` reaches.
FOVEAL_INLINE Interval either_sign(Interval a) {
  return a.fits(63) ? Interval{-magnitudes(a).high, magnitudes(a).high} : Interval{};
}

FOVEAL_INLINE Interval remainders(Interval a, Interval b) {
  if (b.low <= 0) return either_sign(b);
  if (b.is_point() && between_corners<Opcode::floor_divide>(a, b).is_point()) {
    return between_corners<Opcode::remainder>(a, b);
  }
  return {0, b.high - 1};
}

template <Opcode kOp>
FOVEAL_INLINE Interval bitwise_bounds(Interval a, Interval b) {
  const bool booleans = hull(a, b).low >= 0 && hull(a, b).high <= 1;
  if (booleans || (a.is_point() && b.is_point())) return between_corners<kOp>(a, b);
  if (kOp == Opcode::bitwise_and && b.low >= 0) {
    const bool low_bits = b.is_point() && b.fits(63) && (b.low & (b.low + 1)) == 0;
    return low_bits ? remainders(a, {b.low + 1, b.low + 1}) : Interval{0, b.high};
  }
  return hull(a, b).fits(32) ? Interval{-(i64{1} << 31), (i64{1} << 31) - 1} : Interval{};
}

/// Any operation that operate() has for integers.
template <Opcode kOp>
FOVEAL_INLINE Interval bounds_of(Interval a, Interval b = {0, 0}) {
  if constexpr (kOp == Opcode::equal || kOp == Opcode::not_equal) {
    const bool may_equal = a.low <= b.high && b.low <= a.high;
    const bool may_differ = !hull(a, b).is_point();
    return kOp == Opcode::equal ? Interval{!may_differ, may_equal}
                                : Interval{!may_equal, may_differ};
  } else if constexpr (kOp == Opcode::add || kOp == Opcode::subtract || kOp == Opcode::negative) {
    return hull(a, b).fits(63) ? between_corners<kOp>(a, b) : Interval{};
  } else if constexpr (kOp == Opcode::multiply) {
    return hull(a, b).fits(32) ? between_corners<kOp>(a, b) : Interval{};
  } else if constexpr (kOp == Opcode::floor_divide || kOp == Opcode::trunc_divide) {
    return b.low > 0 ? between_corners<kOp>(a, b) : either_sign(a);
  } else if constexpr (kOp == Opcode::remainder) {
    return remainders(a, b);
  } else if constexpr (kOp == Opcode::fmod) {
    return a.low >= 0 && b.low > 0 ? remainders(a, b) : either_sign(b);
  } else if constexpr (kOp == Opcode::power) {
    return a.is_point() && b.is_point() ? between_corners<kOp>(a, b) : Interval{};
  } else if constexpr (kOp == Opcode::left_shift) {
    return a.fits(32) && b.low >= 0 && b.high < 32 ? between_corners<kOp>(a, b) : Interval{};
  } else if constexpr (kOp == Opcode::right_shift) {
    return b.low >= 0 ? between_corners<kOp>(a, b) : hull(a, {-1, 0});
  } else if constexpr (is_bitwise(kOp)) {
    return bitwise_bounds<kOp>(a, b);
  } else if constexpr (kOp == Opcode::abs) {
    return magnitudes(a);
  } else {
    return between_corners<kOp>(a, b);
  }
}

FOVEAL_INLINE Interval bounds_of_where(Interval condition, Interval a, Interval b) {
  return condition.low == 1 ? a : condition.high == 0 ? b : hull(a, b);
}

/// Those that share the reading of an array, and then join what they found.
struct OneReader {
  static constexpr i32 kCount = 1;
  FOVEAL_INLINE static i32 index() { return 0; }
  FOVEAL_INLINE static Interval join(Interval own) { return own; }
};

/// Of one reader's share of `length` elements that lie `stride` apart.
template <Scalar kType, class Readers>
FOVEAL_INLINE Interval bounds_of_run(const void* data, i64 offset, i64 stride, i32 length) {
  constexpr i32 kInFlight = 8;  // Past the end, the last element counts again.
  auto low = captured_element<kType>(data, offset);
  auto high = low;
  for (i32 first = Readers::index(); first < length; first += kInFlight * Readers::kCount) {
    for (i32 i = 0; i < kInFlight; ++i) {
      const i32 index = lesser(first + i * Readers::kCount, length - 1);
      const auto value = captured_element<kType>(data, offset + index * stride);
      low = lesser(low, value);
      high = greater(high, value);
    }
  }
  return {low, high};
}

/// Of the elements that an array of integers has at these indices, or `otherwise` if they are too
/// many to read. The indices of axes that it lacks are {0, 0}.
template <Scalar kType, class Readers = OneReader>
FOVEAL_INLINE Interval bounds_of_load(const Captured& array,
                                      const Interval (&indices)[kMostCapturedAxes],
                                      Interval otherwise) {
  constexpr i64 kMostRead = i64{1024} * Readers::kCount;
  struct Axis {
    i32 length;
    i64 stride;
  } axes[kMostCapturedAxes];
  i64 corner = 0;
  i64 count = 1;
  for (i32 axis = 0; axis < kMostCapturedAxes; ++axis) {
    const i64 last = greater(array.sizes[axis] - 1, 0);
    const i64 first = clamped<i64>(indices[axis].low, 0, last);
    const Axis own{static_cast<i32>(clamped<i64>(indices[axis].high, 0, last) - first + 1),
                   array.strides[axis]};
    corner += first * own.stride;
    count *= own.length;
    if (count > kMostRead) return otherwise;
    // The longest comes first.
    const bool leads = axis > 0 && own.length > axes[0].length;
    axes[axis] = leads ? axes[0] : own;
    if (leads) axes[0] = own;
  }
  Interval found{kLargestI64, -kLargestI64 - 1};
  for (i32 d = 0; d < axes[3].length; ++d) {
    for (i32 c = 0; c < axes[2].length; ++c) {
      for (i32 b = 0; b < axes[1].length; ++b) {
        const i64 run = corner + b * axes[1].stride + c * axes[2].stride + d * axes[3].stride;
        found = hull(
            found, bounds_of_run<kType, Readers>(array.data, run, axes[0].stride, axes[0].length));
      }
    }
  }
  return Readers::join(found);
}

}  // namespace foveal::portable
