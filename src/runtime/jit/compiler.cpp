#include "runtime/jit/compiler.h"

#include <filesystem>

#include "base/environment.h"
#include "base/shared_library.h"
#include "runtime/cuda/driver.h"
#include "runtime/hip/libraries.h"
#include "runtime/jit/rtc.h"

namespace foveal::cuda {
namespace {

namespace fs = std::filesystem;

/// As 100 x major + minor. Older ones lack the "C" operand of asm statements.
constexpr int kOldestVersion = 1204;

/// The first NVRTC that knows `architecture`, as 100 x major + minor.
int oldest_version_for(int architecture) {
  if (architecture == 110) return 1300;
  if (architecture == 103 || architecture == 121) return 1209;
  return architecture >= 100 ? 1208 : kOldestVersion;
}

struct Nvrtc : Rtc {
  int (*version)(int* major, int* minor);
  int version_number;  ///< As 100 x major + minor.
};

std::vector<std::string> candidate_libraries() {
  if (std::string path = core::environment("FOVEAL_NVRTC"); !path.empty()) return {path};
  const fs::path packages =
      fs::path(core::library_path(&compiler_options)).parent_path().parent_path();
  const std::string toolkit = core::environment("CUDA_HOME");
  const int driver_major = driver_major_version();

  std::vector<std::string> candidates;
  for (const int major : {13, 12}) {
    if (driver_major != 0 && major > driver_major) continue;  // The driver would refuse its code.
    const std::string file = core::join("libnvrtc.so.", major);
    candidates.push_back(packages / "nvidia" / (major == 12 ? "cuda_nvrtc" : "cu13") / "lib" /
                         file);
    candidates.push_back(file);
    candidates.push_back(fs::path(toolkit.empty() ? "/usr/local/cuda" : toolkit) / "lib64" / file);
  }
  return candidates;
}

Nvrtc bind_nvrtc(const core::SharedLibrary& library) {
  Nvrtc n{};
  library.bind(n.version, "nvrtcVersion");
  int major = 0;
  int minor = 0;
  n.version(&major, &minor);
  n.info.name = "NVRTC";
  n.info.path = core::library_path(n.version);
  n.info.version = core::join(major, ".", minor);
  n.version_number = 100 * major + minor;
  if (n.version_number < kOldestVersion) {
    throw BackendError(core::join(n.info.path, " is too old: it is version ", n.info.version));
  }
  library.bind(n.error_string, "nvrtcGetErrorString");
  library.bind(n.create, "nvrtcCreateProgram");
  library.bind(n.destroy, "nvrtcDestroyProgram");
  library.bind(n.compile, "nvrtcCompileProgram");
  library.bind(n.log_size, "nvrtcGetProgramLogSize");
  library.bind(n.log, "nvrtcGetProgramLog");
  library.bind(n.code_size, "nvrtcGetCUBINSize");
  library.bind(n.code, "nvrtcGetCUBIN");

  std::error_code ignored;
  n.info.build = core::join(n.info.version, "/", fs::file_size(n.info.path, ignored));
  // NVRTC opens this by name alone, which fails in a folder that the loader does not search.
  const core::SharedLibrary builtins(
      fs::path(n.info.path).replace_filename("libnvrtc-builtins.so." + n.info.version));
  return n;
}

BackendError missing_compiler(int version, const std::string& purpose, const std::string& reason) {
  return BackendError(core::join(
      "NVRTC ", version / 100, ".", version % 100, " or later is needed to compile ", purpose, " (",
      reason, "): pip install ",
      driver_major_version() == 12 ? "--upgrade nvidia-cuda-nvrtc-cu12" : "'foveal[cuda]'",
      ", name the library in FOVEAL_NVRTC, or give FOVEAL_BUNDLE a file from `foveal warm`"));
}

Nvrtc load_nvrtc() {
  std::string reason;
  for (const std::string& name : candidate_libraries()) {
    const core::SharedLibrary library(name);
    try {
      if (library) return bind_nvrtc(library);
      if (reason.empty()) reason = library.error();
    } catch (const BackendError& too_old) {
      reason = too_old.what();
    }
  }
  throw missing_compiler(kOldestVersion, "GPU kernels", reason);
}

const Nvrtc& nvrtc() {
  static const Nvrtc* const kNvrtc = new Nvrtc(load_nvrtc());
  return *kNvrtc;
}

}  // namespace

std::string architecture_name(int architecture) {
  return core::join(hip::is_amd(architecture) ? "gfx" : "sm_", architecture);
}

const CompilerInfo& compiler_info(int architecture) {
  return hip::is_amd(architecture) ? hip::hiprtc().info : nvrtc().info;
}

const CompilerInfo& compiler_info() {
  return driver_major_version() == 0 && hip::is_installed() ? hip::hiprtc().info : nvrtc().info;
}

std::vector<std::string> compiler_options(int architecture) {
  if (hip::is_amd(architecture)) {
    return {"--offload-arch=" + architecture_name(architecture), "-std=c++20", "-O3",
            "-D__grid_constant__="};
  }
  return {core::join("-arch=sm_", architecture, architecture == 90 ? "a" : ""), "-std=c++20",
          "-default-device", "--ptxas-options=-v"};
}

Compiled compile(const KernelSource& source, int architecture) {
  std::vector<std::string> options = compiler_options(architecture);
  if (hip::is_amd(architecture)) return hip::hiprtc().run(source, architecture, options);
  const Nvrtc& n = nvrtc();
  if (const int needed = oldest_version_for(architecture); n.version_number < needed) {
    throw missing_compiler(needed, core::join("for sm_", architecture),
                           core::join(n.info.path, " is version ", n.info.version));
  }
  // That cache starts the driver, which forbids a later fork, and it drops ptxas's report.
  if (n.version_number >= 1209) options.emplace_back("--no-cache");
  return n.run(source, architecture, options);
}

}  // namespace foveal::cuda
