#include "base/text.h"

#include <array>
#include <cstdio>

namespace foveal::core {

std::string text_of(double value) {
  std::array<char, 32> buffer{};
  std::snprintf(buffer.data(), buffer.size(), "%g", value);
  return buffer.data();
}

std::string text_of(std::span<const std::int64_t> values) {
  std::string text;
  for (const std::int64_t value : values) text += join(text.empty() ? "" : ", ", value);
  return "[" + text + "]";
}

}  // namespace foveal::core
