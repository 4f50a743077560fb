#include "runtime/sycl/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <string>

#include "base/environment.h"
#include "base/shared_library.h"
#include "base/text.h"
#include "foveal/error.h"

namespace foveal::oneapi {
namespace {

std::atomic<bool> forked{false};

std::string path_of_library() {
  if (std::string chosen = core::environment("FOVEAL_SYCL_LIBRARY"); !chosen.empty()) return chosen;
  const std::string own = core::library_path(&path_of_library);
  return own.substr(0, own.rfind('/') + 1) + "libfoveal_sycl.so";
}

const Runtime& open_library() {
  const std::string path = path_of_library();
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
  pthread_atfork(nullptr, nullptr, [] { forked.store(true, std::memory_order_relaxed); });
  return *found;
}

}  // namespace

const Runtime& runtime() {
  // The runtime's threads do not exist in the child, so a call would wait for them for ever.
  if (forked.load(std::memory_order_relaxed)) {
    throw BackendError(
        "SYCL cannot be used in a process forked from one that had used it: start workers with "
        "\"spawn\", or fork before the first SYCL call");
  }
  static const Runtime& opened = open_library();
  return opened;
}

}  // namespace foveal::oneapi
