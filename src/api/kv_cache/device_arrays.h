// Makes a KVCache's arrays, and fills them from the host.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/checks.h"
#include "foveal/kv_cache.h"
#include "runtime/runtime.h"

namespace foveal::api {

class DeviceArrays {
 public:
  DeviceArrays(Device device, KVCache::ArrayAllocator allocate);

  /// Row-major, with any contents. It lasts as long as this object.
  TensorView make(const std::string& name, DType dtype, core::Shape shape, const Context& context);

  template <class T>
  void upload(const TensorView& to, std::int64_t first, const std::vector<T>& values,
              const Context& context) const {
    if (values.empty()) return;
    backend_.upload(static_cast<T*>(to.data) + first, values.data(), values.size() * sizeof(T),
                    device_.index, context.stream);
  }

  /// Throws BackendError unless upload() can use the context's stream.
  void require_uploads(const Context& context) const;

 private:
  const planner::Backend& backend_;
  Device device_;
  KVCache::ArrayAllocator allocate_;
  std::vector<std::shared_ptr<void>> owned_;
};

}  // namespace foveal::api
