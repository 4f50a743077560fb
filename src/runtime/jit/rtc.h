// The calls that NVRTC and hipRTC have in common.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "runtime/jit/compiler.h"

namespace foveal::cuda {

/// Each function returns 0 on success.
struct Rtc {
  const char* (*error_string)(int result);
  int (*create)(void** program, const char* text, const char* name, int headers,
                const char* const* header_texts, const char* const* header_names);
  int (*destroy)(void** program);
  int (*compile)(void* program, int options, const char* const* option_texts);
  int (*log_size)(void* program, std::size_t* size);
  int (*log)(void* program, char* log);
  int (*code_size)(void* program, std::size_t* size);
  int (*code)(void* program, char* code);
  CompilerInfo info;

  [[nodiscard]] Compiled run(const KernelSource& source, int architecture,
                             const std::vector<std::string>& options) const;
};

}  // namespace foveal::cuda
