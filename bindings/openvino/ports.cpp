#include "ports.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace foveal::openvino {
namespace {

constexpr std::int64_t kVersion = 1;

double from_half(std::uint16_t bits) {
  const int exponent = bits >> 10U & 31U;
  const int fraction = bits & 1023U;
  const double size = exponent == 31  ? std::numeric_limits<double>::infinity()
                      : exponent == 0 ? std::ldexp(fraction, -24)
                                      : std::ldexp(1024 + fraction, exponent - 25);
  return bits >> 15U != 0 ? -size : size;
}

}  // namespace

void refuse(const std::string& problem) { throw InvalidArgument("foveal: " + problem); }

std::string to_text(const Shape& shape) {
  std::string text;
  for (const std::int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

void check_version(const Attributes& attributes) {
  if (attributes.version == kVersion) return;
  refuse("attribute version is " + std::to_string(attributes.version) + "; expected " +
         std::to_string(kVersion) +
         ". Read the model with the foveal that fused it, or a later one");
}

std::int64_t elements_of(const Shape& shape) {
  if (std::ranges::count(shape, 0) > 0) return 0;
  if (std::ranges::count(shape, kUnknown) > 0) return kUnknown;
  std::int64_t elements = 1;
  for (const std::int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(elements, size, &elements)) {
      refuse("no array can have the shape " + to_text(shape));
    }
  }
  return elements;
}

Shape broadcast_together(Shape a, Shape b) {
  if (a.size() < b.size()) std::swap(a, b);
  Shape result = a;
  for (std::size_t axis = 0; axis < b.size(); ++axis) {
    std::int64_t& size = result[a.size() - b.size() + axis];
    const std::int64_t other = b[axis];
    if (size == 1 || (size == kUnknown && other != 1)) {
      size = other;
    } else if (other != 1 && other != kUnknown && other != size) {
      refuse("the shapes " + to_text(a) + " and " + to_text(b) + " do not broadcast");
    }
  }
  return result;
}

std::vector<std::int64_t> integers_of(const Port& port) {
  const auto read = [&](const auto* first) {
    return std::vector<std::int64_t>(first, first + elements_of(port.shape));
  };
  if (port.dtype == DType::i32) return read(static_cast<const std::int32_t*>(port.data));
  if (port.dtype == DType::i64) return read(static_cast<const std::int64_t*>(port.data));
  refuse("shapes, axes and beam_idx must be i32 or i64, not " + std::string(to_string(port.dtype)));
}

double number_of(const Port& port) {
  if (elements_of(port.shape) == 1) {
    const auto* half = static_cast<const std::uint16_t*>(port.data);
    if (port.dtype == DType::f32) return *static_cast<const float*>(port.data);
    if (port.dtype == DType::bf16) return std::bit_cast<float>(std::uint32_t{*half} << 16U);
    if (port.dtype == DType::f16) return from_half(*half);
  }
  refuse("scale must be one floating-point number");
}

}  // namespace foveal::openvino
