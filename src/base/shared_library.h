// A library that is opened at run time, and stays open.
#pragma once

#include <dlfcn.h>

#include <string>

#include "base/text.h"

namespace foveal::core {

class SharedLibrary {
 public:
  /// If it cannot be opened, the object is false and error() says why.
  explicit SharedLibrary(const std::string& name)
      : name_(name), handle_(dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL)) {
    if (handle_ == nullptr) error_ = dlerror();
  }

  explicit operator bool() const { return handle_ != nullptr; }
  [[nodiscard]] const std::string& error() const { return error_; }

  template <class Function>
  void bind(Function*& function, const char* symbol) const {
    function = reinterpret_cast<Function*>(dlsym(handle_, symbol));
    if (function == nullptr) {
      throw BackendError(join(name_, " is too old: it has no ", symbol));
    }
  }

 private:
  std::string name_;
  void* handle_;
  std::string error_;
};

/// The file that holds `symbol`.
template <class Function>
std::string library_path(Function* symbol) {
  Dl_info info{};
  return dladdr(reinterpret_cast<void*>(symbol), &info) != 0 ? info.dli_fname : "";
}

}  // namespace foveal::core
