// The text of the CUDA and HIP kernels and the headers that they include, which the build puts
// into the library.
#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace foveal::cuda {

struct EmbeddedHeader {
  const char* name;  ///< As from src/.
  const char* text;
};

/// Defined by cmake/embed_headers.cmake.
std::span<const EmbeddedHeader> embedded_headers();

/// Those that `text` includes, directly or not, each once.
std::vector<EmbeddedHeader> headers_included_by(std::string_view text);

}  // namespace foveal::cuda
