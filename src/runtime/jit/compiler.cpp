#include "runtime/jit/compiler.h"

#include <filesystem>
#include <memory>

#include "base/environment.h"
#include "base/shared_library.h"
#include "runtime/cuda/driver.h"
#include "runtime/jit/embedded_headers.h"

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

/// Each function returns 0 on success.
struct Nvrtc {
  int (*version)(int* major, int* minor);
  const char* (*error_string)(int result);
  int (*create)(void** program, const char* text, const char* name, int headers,
                const char* const* header_texts, const char* const* header_names);
  int (*destroy)(void** program);
  int (*compile)(void* program, int options, const char* const* option_texts);
  int (*log_size)(void* program, std::size_t* size);
  int (*log)(void* program, char* log);
  int (*cubin_size)(void* program, std::size_t* size);
  int (*cubin)(void* program, char* cubin);
  CompilerInfo info;
  int version_number;  ///< As 100 x major + minor.
};

std::vector<std::string> candidate_libraries() {
  if (std::string path = core::environment("FOVEAL_NVRTC"); !path.empty()) return {path};
  const fs::path packages =
      fs::path(core::library_path(&compiler_info)).parent_path().parent_path();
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
  library.bind(n.cubin_size, "nvrtcGetCUBINSize");
  library.bind(n.cubin, "nvrtcGetCUBIN");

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

std::string fetch(void* program, int (*size_of)(void*, std::size_t*), int (*copy)(void*, char*)) {
  std::size_t size = 0;
  if (size_of(program, &size) != 0) return {};
  std::string bytes(size, '\0');
  return copy(program, bytes.data()) == 0 ? bytes : std::string();
}

}  // namespace

const CompilerInfo& compiler_info() { return nvrtc().info; }

std::vector<std::string> compiler_options(int architecture) {
  return {core::join("-arch=sm_", architecture, architecture == 90 ? "a" : ""), "-std=c++20",
          "-default-device", "--ptxas-options=-v"};
}

Compiled compile(const KernelSource& source, int architecture) {
  const Nvrtc& n = nvrtc();
  if (const int needed = oldest_version_for(architecture); n.version_number < needed) {
    throw missing_compiler(needed, core::join("for sm_", architecture),
                           core::join(n.info.path, " is version ", n.info.version));
  }
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const EmbeddedHeader& header : headers_included_by(source.text)) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  std::vector<std::string> options = compiler_options(architecture);
  // That cache starts the driver, which forbids a later fork, and it drops ptxas's report.
  if (n.version_number >= 1209) options.emplace_back("--no-cache");
  std::vector<const char*> option_texts;
  option_texts.reserve(options.size());
  for (const std::string& option : options) option_texts.push_back(option.c_str());

  void* program = nullptr;
  int result = n.create(&program, source.text.c_str(), (source.name + ".cu").c_str(),
                        static_cast<int>(names.size()), texts.data(), names.data());
  Compiled compiled;
  if (result == 0) {
    const std::unique_ptr<void*, int (*)(void**)> owner(&program, n.destroy);
    result = n.compile(program, static_cast<int>(options.size()), option_texts.data());
    compiled.log = fetch(program, n.log_size, n.log);
    if (!compiled.log.empty()) compiled.log.pop_back();  // Its terminator.
    if (result == 0) compiled.cubin = fetch(program, n.cubin_size, n.cubin);
  }
  if (compiled.cubin.empty()) {
    throw BackendError(core::join("NVRTC ", n.info.version, " could not compile ", source.name,
                                  " for sm_", architecture, ": ", n.error_string(result), "\n",
                                  compiled.log));
  }
  return compiled;
}

}  // namespace foveal::cuda
