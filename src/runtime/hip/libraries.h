// Finds ROCm's libraries. torch brings its own, and a process must not have two HIP runtimes.
#pragma once

#include "base/shared_library.h"
#include "runtime/jit/rtc.h"

// Each member of cuda::Rtc, with its symbol.
// clang-format off
#define FOVEAL_HIPRTC_FUNCTIONS(each) \
  each(error_string, hiprtcGetErrorString) \
  each(create, hiprtcCreateProgram) \
  each(destroy, hiprtcDestroyProgram) \
  each(compile, hiprtcCompileProgram) \
  each(log_size, hiprtcGetProgramLogSize) \
  each(log, hiprtcGetProgramLog) \
  each(code_size, hiprtcGetCodeSize) \
  each(code, hiprtcGetCode)
// clang-format on

namespace foveal::hip {

/// Of DeviceModel::architecture.
constexpr bool is_amd(int architecture) { return architecture >= 900; }

/// It is false if there is none.
core::SharedLibrary open_runtime();
inline bool is_installed() { return static_cast<bool>(open_runtime()); }

/// Throws BackendError, saying what to install, if it cannot be loaded.
const cuda::Rtc& hiprtc();

}  // namespace foveal::hip
