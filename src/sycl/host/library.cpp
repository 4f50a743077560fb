#include "sycl/host/library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "core/text.h"
#include "foveal/error.h"

namespace foveal::oneapi {
namespace {

std::string library_path() {
  const char* chosen = std::getenv("FOVEAL_SYCL_LIBRARY");
  if (chosen != nullptr && *chosen != '\0') return chosen;
  Dl_info own{};
  const std::string file =
      dladdr(reinterpret_cast<void*>(&library_path), &own) != 0 ? own.dli_fname : "";
  return file.substr(0, file.rfind('/') + 1) + "libfoveal_sycl.so";
}

const Runtime& open_library() {
  const std::string path = library_path();
  if (access(path.c_str(), F_OK) != 0) {
    throw BackendError(core::join("the SYCL library is not at ", path,
                                  ": build foveal with FOVEAL_SYCL_COMPILER=icpx, or set "
                                  "FOVEAL_SYCL_LIBRARY"));
  }
  void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    throw BackendError(core::join("the SYCL library could not be loaded: ", dlerror()));
  }
  auto* const enter = reinterpret_cast<EntryPoint*>(dlsym(handle, kEntryPoint));
  const Runtime* found = enter != nullptr ? enter(FOVEAL_SYCL_DIGEST) : nullptr;
  if (found == nullptr) {
    throw BackendError(core::join(path, " is not the SYCL library of this build of foveal: ",
                                  "build both from the same sources"));
  }
  return *found;
}

}  // namespace

const Runtime& runtime() {
  static const Runtime& opened = open_library();
  return opened;
}

}  // namespace foveal::oneapi
