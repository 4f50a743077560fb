// The names of kernels.
#pragma once

#include <string>

#include "base/digest.h"

namespace foveal::cuda {

using core::Digest;
using core::Hasher;

inline std::string to_hex(const Digest& digest) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const std::uint8_t byte : digest) text += {kDigits[byte / 16], kDigits[byte % 16]};
  return text;
}

}  // namespace foveal::cuda
