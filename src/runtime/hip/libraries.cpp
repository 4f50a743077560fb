#include "runtime/hip/libraries.h"

#include <link.h>

#include <filesystem>
#include <vector>

#include "base/environment.h"

namespace foveal::hip {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRuntime = "libamdhip64.so";

/// Empty if the process has none yet.
fs::path loaded_runtime() {
  fs::path found;
  dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t /*size*/, void* result) {
        const fs::path path = library->dlpi_name;
        if (!path.filename().string().starts_with(kRuntime)) return 0;
        *static_cast<fs::path*>(result) = path;
        return 1;
      },
      &found);
  return found;
}

/// From `variable`; or else beside the runtime in use, in torch's packages, or in ROCm.
core::SharedLibrary open_library(const char* variable, std::string_view name) {
  if (const std::string path = core::environment(variable); !path.empty()) {
    return core::SharedLibrary(path);
  }
  const fs::path packages = fs::path(core::library_path(&open_runtime)).parent_path().parent_path();
  const std::string rocm = core::environment("ROCM_PATH");
  std::vector<fs::path> folders{packages / "torch/lib", packages / "_rocm_sdk_core/lib", "",
                                fs::path(rocm.empty() ? "/opt/rocm" : rocm) / "lib"};
  if (const fs::path runtime = loaded_runtime(); !runtime.empty()) {
    if (name == kRuntime) return core::SharedLibrary(runtime);
    folders.insert(folders.begin(), runtime.parent_path());
  }
  for (const fs::path& folder : folders) {
    for (const char* version : {"", ".7", ".6"}) {
      core::SharedLibrary library(folder / core::join(name, version));
      if (library) return library;
    }
  }
  return core::SharedLibrary(std::string(name));
}

cuda::Rtc load_hiprtc() {
  const core::SharedLibrary library = open_library("FOVEAL_HIPRTC", "libhiprtc.so");
  if (!library) {
    throw BackendError(
        core::join("hipRTC is needed to compile kernels for AMD GPUs (", library.error(),
                   "): install ROCm or a torch built for it, name the library in "
                   "FOVEAL_HIPRTC, or give FOVEAL_BUNDLE a file from `foveal warm`"));
  }
  cuda::Rtc rtc{};
#define FOVEAL_BIND(member, symbol) library.bind(rtc.member, #symbol);
  FOVEAL_HIPRTC_FUNCTIONS(FOVEAL_BIND)
#undef FOVEAL_BIND

  // hiprtcVersion() is the same in every release, so the file has to tell them apart.
  std::error_code ignored;
  const fs::path file = fs::weakly_canonical(core::library_path(rtc.create), ignored);
  const std::string name = file.filename();
  const std::size_t dot = name.find(".so.");
  const std::string version = dot == std::string::npos ? "(unnumbered)" : name.substr(dot + 4);
  rtc.info = {"hipRTC", file, version, core::join(name, "/", fs::file_size(file, ignored))};
  return rtc;
}

}  // namespace

core::SharedLibrary open_runtime() { return open_library("FOVEAL_HIP", kRuntime); }

const cuda::Rtc& hiprtc() {
  static const auto* const kHiprtc = new cuda::Rtc(load_hiprtc());
  return *kHiprtc;
}

}  // namespace foveal::hip
