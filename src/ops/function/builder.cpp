#include "ops/function/builder.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numbers>

#include "ops/attention/problem.h"

namespace foveal::core {

using portable::Interval;

namespace {

/// Kernels also evaluate the padding of their last tile.
constexpr std::int64_t kLastIndex = portable::kMaxLength + (1 << 16);
constexpr std::int64_t kLastHead = 1 << 30;

template <class T>
constexpr Interval range_of() {
  return {std::numeric_limits<T>::min(), std::numeric_limits<T>::max()};
}

}  // namespace

int ProgramBuilder::add(Instruction one) {
  if (one.type != Scalar::f32 && one.op != Opcode::constant && one.range.is_point()) {
    return integer(one.range.low);
  }
  const auto [entry, is_new] =
      known_.try_emplace({one.op, one.type, one.operands, one.array, one.immediate},
                         static_cast<int>(program_.instructions.size()));
  if (is_new) {
    for (const int operand : one.used()) one.inputs |= at(operand).inputs;
    one.drift = drift_of(one);
    program_.instructions.push_back(one);
  }
  return entry->second;
}

std::optional<std::int64_t> ProgramBuilder::drift_of(const Instruction& one) const {
  constexpr std::int64_t kSteepest = 1 << 30;
  if (one.op == Opcode::score) return {};
  if (one.op == Opcode::query || one.op == Opcode::key) return 1;
  if (std::ranges::all_of(one.used(), [&](int operand) { return at(operand).drift == 0; })) {
    return 0;
  }
  const auto a = at(one.used().front()).drift;
  const auto b = at(one.used().back()).drift;
  if (!a || !b || one.type == Scalar::f32 || std::abs(*a) + std::abs(*b) > kSteepest) return {};
  if (one.op == Opcode::convert) return a;
  if (one.op == Opcode::negative) return -*a;
  if (one.op == Opcode::add) return *a + *b;
  if (one.op == Opcode::subtract) return *a - *b;
  if (compares(one.op) && a == b) return 0;
  return {};
}

int ProgramBuilder::input(Opcode which) {
  if (which == Opcode::score) {
    return add({.op = which, .type = Scalar::f32, .inputs = input_bit(which)});
  }
  return add({.op = which,
              .type = Scalar::i32,
              .range = {0, which == Opcode::head ? kLastHead : kLastIndex},
              .inputs = input_bit(which)});
}

int ProgramBuilder::constant(Scalar type, std::int64_t value) {
  return add({.op = Opcode::constant,
              .type = type,
              .immediate = value,
              .range = type == Scalar::f32 ? Interval{} : Interval{value, value}});
}

int ProgramBuilder::integer(std::int64_t value) {
  return constant(Interval{value, value}.fits(32) ? Scalar::i32 : Scalar::i64, value);
}

int ProgramBuilder::real(float value) { return constant(Scalar::f32, portable::bits_of(value)); }

std::optional<std::int64_t> ProgramBuilder::known_integer(int value) const {
  return at(value).range.is_point() ? std::optional(at(value).range.low) : std::nullopt;
}

bool ProgramBuilder::is_real(int value, float number) const {
  const Instruction& one = at(value);
  return one.op == Opcode::constant && one.type == Scalar::f32 &&
         one.immediate == portable::bits_of(number);
}

int ProgramBuilder::convert(int value, Scalar type) {
  if (at(value).type == type) return value;
  if (const auto known = known_integer(value)) {
    return type == Scalar::f32 ? real(static_cast<float>(*known)) : constant(type, *known);
  }
  if (type == Scalar::f32 && at(value).range.fits(32)) value = convert(value, Scalar::i32);
  return add({.op = Opcode::convert,
              .type = type,
              .count = 1,
              .operands = {value},
              .range = type == Scalar::f32 ? Interval{} : at(value).range});
}

int ProgramBuilder::load(int array, std::span<const int> indices) {
  Instruction one{.op = Opcode::load, .type = Scalar::i32, .array = array};
  for (int index : indices) {
    if (at(index).op <= Opcode::key) {
      program_.direct_indices.push_back({array, one.count, at(index).op});
    }
    if (at(index).range.low < 0) {
      const int extent = add({.op = Opcode::extent,
                              .type = Scalar::i32,
                              .array = array,
                              .immediate = one.count,
                              .range = {1, kMaxCapturedExtent}});
      index = operate(Opcode::maximum, {index, operate(Opcode::negative, {extent})});
      index = operate(Opcode::minimum, {index, extent});
      index = operate(Opcode::where, {operate(Opcode::less, {index, integer(0)}),
                                      operate(Opcode::add, {index, extent}), index});
    }
    // The load itself stops at the far end.
    if (!at(index).range.fits(32)) {
      index = operate(Opcode::minimum, {index, integer(kMaxCapturedExtent)});
    }
    one.operands[one.count++] = convert(index, Scalar::i32);
  }
  switch (program_.array_types[array]) {
    case Scalar::boolean:
      one.range = {0, 1};
      break;
    case Scalar::i8:
      one.range = range_of<std::int8_t>();
      break;
    case Scalar::i32:
      one.range = range_of<std::int32_t>();
      break;
    case Scalar::i64:
      one.type = Scalar::i64;
      break;
    default:
      one.type = Scalar::f32;
  }
  return add(one);
}

std::optional<int> ProgramBuilder::simplified(Opcode op, int a, int b) {
  const auto known = known_integer(b);
  const bool is_integral = at(a).type != Scalar::f32 && at(b).type != Scalar::f32;
  if (op == Opcode::power) {
    const int base = is_integral ? a : convert(a, Scalar::f32);
    if (known == 1 || is_real(b, 1)) return base;
    if (known == 2 || is_real(b, 2)) return operate(Opcode::multiply, {base, base});
    if (known == 3 || is_real(b, 3)) {
      return operate(Opcode::multiply, {operate(Opcode::multiply, {base, base}), base});
    }
    if (is_real(b, 0.5F)) return operate(Opcode::sqrt, {base});
  }
  if (!is_integral) return {};
  if (known > 0 && std::has_single_bit(static_cast<std::uint64_t>(*known))) {
    if (op == Opcode::remainder) return operate(Opcode::bitwise_and, {a, integer(*known - 1)});
    if (op == Opcode::floor_divide) {
      const int bits = std::countr_zero(static_cast<std::uint64_t>(*known));
      return operate(Opcode::right_shift, {a, integer(bits)});
    }
  }
  if (at(a).range.low >= 0 && at(b).range.low > 0) {
    if (op == Opcode::floor_divide) return operate(Opcode::trunc_divide, {a, b});
    if (op == Opcode::remainder) return operate(Opcode::fmod, {a, b});
  }
  return {};
}

int ProgramBuilder::operate(Opcode op, std::initializer_list<int> operands) {
  Instruction one{.op = op, .count = static_cast<int>(operands.size())};
  std::ranges::copy(operands, one.operands.begin());
  if (one.count == 2) {
    if (const auto simpler = simplified(op, one.operands[0], one.operands[1])) return *simpler;
  }
  const auto values = std::span(one.operands).first(one.count).subspan(op == Opcode::where ? 1 : 0);
  Scalar type = Scalar::f32;
  if (op < Opcode::divide &&
      std::ranges::none_of(values, [&](int value) { return at(value).type == Scalar::f32; })) {
    std::array<Interval, portable::kMostCapturedAxes> ranges;
    std::ranges::transform(operands, ranges.begin(), [&](int value) { return at(value).range; });
    one.range = bounds_of(op, ranges);
    const auto is_narrow = [&](int value) { return at(value).range.fits(32); };
    type = one.range.fits(32) && std::ranges::all_of(values, is_narrow) ? Scalar::i32 : Scalar::i64;
  } else if (compares(op)) {
    one.range = {0, 1};
  }
  for (int& value : values) value = convert(value, type);
  one.type = compares(op) ? Scalar::i32 : type;
  return add(one);
}

int ProgramBuilder::derivative(int value) {
  const int zero = real(0);
  std::vector<int> slopes;
  for (int index = 0; index <= value; ++index) {
    const bool varies = at(index).type == Scalar::f32 && at(index).depends_on(Opcode::score);
    slopes.push_back(varies ? slope_of(index, slopes) : zero);
  }
  return slopes[value];
}

int ProgramBuilder::slope_of(int index, const std::vector<int>& slopes) {
  const Instruction one = at(index);
  const int zero = real(0);
  const int unit = real(1);
  if (one.op == Opcode::score) return unit;
  if (one.op < Opcode::where) return zero;
  if (one.op == Opcode::where) {
    return operate(one.op, {one.operands[0], slopes[one.operands[1]], slopes[one.operands[2]]});
  }
  const int a = one.used().front();
  const int b = one.used().back();
  const auto of = [&](Opcode op, auto... operands) { return operate(op, {operands...}); };
  const auto times = [&](int x, int y) {
    return x == unit ? y : y == unit ? x : of(Opcode::multiply, x, y);
  };
  const auto over = [&](int x, int y) { return of(Opcode::divide, x, y); };
  const auto minus = [&](int x) { return of(Opcode::negative, x); };
  // An operand that does not vary adds nothing, even where its factor is infinite or NaN.
  const auto chain = [&](int by_a, std::optional<int> by_b = {}) {
    const int first = slopes[a] == zero ? zero : times(by_a, slopes[a]);
    if (!by_b || slopes[b] == zero) return first;
    const int second = times(*by_b, slopes[b]);
    return first == zero ? second : of(Opcode::add, first, second);
  };
  // As in torch, a tie is shared.
  const auto share_if_less = [&](int x, int y) {
    return of(Opcode::where, of(Opcode::equal, x, y), real(0.5F), of(Opcode::less, x, y));
  };
  const int ln2 = real(std::numbers::ln2_v<float>);
  switch (one.op) {
    case Opcode::add:
      return chain(unit, unit);
    case Opcode::subtract:
      return chain(unit, real(-1));
    case Opcode::multiply:
      return chain(b, a);
    case Opcode::divide:
      return chain(over(unit, b), minus(over(index, b)));
    case Opcode::remainder:
      return chain(unit, minus(of(Opcode::floor_divide, a, b)));
    case Opcode::fmod:
      return chain(unit, minus(of(Opcode::trunc_divide, a, b)));
    case Opcode::power:
      return chain(
          of(Opcode::where, of(Opcode::equal, b, zero), zero,
             times(b, of(Opcode::power, a, of(Opcode::subtract, b, unit)))),
          of(Opcode::where, of(Opcode::equal, a, zero), zero, times(index, of(Opcode::log, a))));
    case Opcode::minimum:
      return chain(share_if_less(a, b), share_if_less(b, a));
    case Opcode::maximum:
      return chain(share_if_less(b, a), share_if_less(a, b));
    case Opcode::negative:
      return chain(real(-1));
    case Opcode::abs:
      return chain(of(Opcode::subtract, share_if_less(zero, a), share_if_less(a, zero)));
    case Opcode::sqrt:
      return chain(over(real(0.5F), index));
    case Opcode::exp:
      return chain(index);
    case Opcode::exp2:
      return chain(times(index, ln2));
    case Opcode::expm1:
      return chain(of(Opcode::add, index, unit));
    case Opcode::log:
      return chain(over(unit, a));
    case Opcode::log2:
      return chain(over(unit, times(a, ln2)));
    case Opcode::log1p:
      return chain(over(unit, of(Opcode::add, a, unit)));
    case Opcode::tanh:
      return chain(of(Opcode::subtract, unit, times(index, index)));
    case Opcode::sin:
      return chain(of(Opcode::cos, a));
    case Opcode::cos:
      return chain(minus(of(Opcode::sin, a)));
    case Opcode::atan:
      return chain(over(unit, of(Opcode::add, times(a, a), unit)));
    case Opcode::erf:
      return chain(
          times(real(2 * std::numbers::inv_sqrtpi_v<float>), of(Opcode::exp, minus(times(a, a)))));
    default:  // It rounds.
      return zero;
  }
}

}  // namespace foveal::core
