// The process's environment variables.
#pragma once

#include <cstdlib>
#include <string>

namespace foveal::core {

/// One that is not set is empty.
inline std::string environment(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace foveal::core
