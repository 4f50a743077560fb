// NVRTC and hipRTC, loaded at run time. They need no GPU, and may be called from several threads.
// An `architecture` is DeviceModel's, and says which of them compiles.
#pragma once

#include <string>
#include <vector>

#include "runtime/jit/kernel_source.h"

namespace foveal::cuda {

struct CompilerInfo {
  std::string name;
  std::string path;
  std::string version;  ///< As "13.0".
  std::string build;    ///< Differs between patch releases too.
};

/// As "sm_90" or "gfx942".
std::string architecture_name(int architecture);

/// Throws BackendError, saying what to install, if none that suits the driver can be loaded.
const CompilerInfo& compiler_info(int architecture);
/// The same for this machine: NVRTC, unless it has HIP and no NVIDIA driver.
const CompilerInfo& compiler_info();

std::vector<std::string> compiler_options(int architecture);

struct Compiled {
  std::string cubin;  ///< Or AMD's code object.
  std::string log;    ///< With ptxas's report of registers and spills.
};

/// Throws BackendError, with the log, if it fails.
Compiled compile(const KernelSource& source, int architecture);

}  // namespace foveal::cuda
