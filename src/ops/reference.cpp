#include <cmath>
#include <cstring>
#include <limits>

#include "ops/reference.h"

namespace foveal::reference {
namespace {

template <class T>
T load(const void* data, std::int64_t offset) {
  T value;
  std::memcpy(&value, static_cast<const T*>(data) + offset, sizeof(T));
  return value;
}

/// A small float from its bits. Without infinities, only the last code of each sign is special.
double decode(unsigned bits, int exponent_bits, int fraction_bits, bool has_infinity) {
  const unsigned top_exponent = (1U << exponent_bits) - 1;
  const unsigned one = 1U << fraction_bits;
  const unsigned fraction = bits % one;
  const unsigned exponent = (bits / one) & top_exponent;
  const double sign = bits / one > top_exponent ? -1 : 1;
  if (exponent == top_exponent && (has_infinity || fraction == one - 1)) {
    return fraction == 0 ? sign * std::numeric_limits<double>::infinity() : std::nan("");
  }
  const int shift = static_cast<int>(top_exponent / 2) + fraction_bits;
  if (exponent == 0) return sign * std::ldexp(fraction, 1 - shift);
  return sign * std::ldexp(one + fraction, static_cast<int>(exponent) - shift);
}

}  // namespace

double element(const TensorView& view, const Index& index) {
  std::int64_t offset = 0;
  for (int axis = 0; axis < view.rank; ++axis) {
    if (view.shape[axis] > 1) offset += index.end()[axis - view.rank] * view.strides[axis];
  }
  switch (view.dtype) {
    case DType::f16:
      return decode(load<std::uint16_t>(view.data, offset), 5, 10, true);
    case DType::bf16:
      return decode(load<std::uint16_t>(view.data, offset), 8, 7, true);
    case DType::e4m3:
      return decode(load<std::uint8_t>(view.data, offset), 4, 3, false);
    case DType::e5m2:
      return decode(load<std::uint8_t>(view.data, offset), 5, 2, true);
    case DType::f32:
      return load<float>(view.data, offset);
    case DType::f64:
      return load<double>(view.data, offset);
    case DType::i32:
      return load<std::int32_t>(view.data, offset);
    case DType::i64:
      return static_cast<double>(load<std::int64_t>(view.data, offset));
    default:
      return load<std::int8_t>(view.data, offset);
  }
}

Index index_of(const TensorView& view, std::int64_t place) {
  Index index(view.rank);
  for (int axis = view.rank - 1; axis >= 0; place /= view.shape[axis--]) {
    index[axis] = place % view.shape[axis];
  }
  return index;
}

std::vector<double> elements(const TensorView& view) {
  std::vector<double> values(view.elements());
  for (std::int64_t place = 0; place < view.elements(); ++place) {
    values[place] = element(view, index_of(view, place));
  }
  return values;
}

double relative_error(const TensorView& actual, std::span<const double> expected) {
  const std::vector<double> values = elements(actual);
  double error = 0;
  double norm = 0;
  for (std::size_t place = 0; place < values.size(); ++place) {
    if (values[place] != expected[place]) error += std::pow(values[place] - expected[place], 2);
    if (std::isfinite(expected[place])) norm += std::pow(expected[place], 2);
  }
  return error == 0 ? 0 : std::sqrt(error / norm);
}

}  // namespace foveal::reference
