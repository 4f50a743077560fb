// Builds the text of error messages.
#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "foveal/tensor.h"

namespace foveal::core {

inline std::string text_of(std::string_view text) { return std::string(text); }
inline std::string text_of(DType dtype) { return std::string(to_string(dtype)); }
inline std::string text_of(Device device) { return to_string(device); }
std::string text_of(double value);
/// As "[2, 8, 64]".
std::string text_of(std::span<const std::int64_t> values);

template <std::integral T>
std::string text_of(T value) {
  return std::to_string(value);
}

template <class... Parts>
std::string join(const Parts&... parts) {
  return (text_of(parts) + ...);
}

}  // namespace foveal::core
