// NVRTC, loaded at run time. It needs no GPU, and compiles on several threads at once.
#pragma once

#include <string>
#include <vector>

#include "runtime/jit/kernel_source.h"

namespace foveal::cuda {

struct CompilerInfo {
  std::string path;
  std::string version;  ///< As "13.0".
  std::string build;    ///< Differs between patch releases too.
};

/// Throws BackendError, saying what to install, if no NVRTC that suits the driver can be loaded.
const CompilerInfo& compiler_info();

/// `architecture` is 10 x the compute capability.
std::vector<std::string> compiler_options(int architecture);

struct Compiled {
  std::string cubin;
  std::string log;  ///< With ptxas's report of registers and spills.
};

/// Throws BackendError, with the log, if it fails.
Compiled compile(const KernelSource& source, int architecture);

}  // namespace foveal::cuda
