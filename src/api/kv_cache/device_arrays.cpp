#include "api/kv_cache/device_arrays.h"

#include "api/backends.h"
#include "base/text.h"

namespace foveal::api {

DeviceArrays::DeviceArrays(Device device, KVCache::ArrayAllocator allocate)
    : backend_(backend_for(device)), device_(device), allocate_(std::move(allocate)) {}

TensorView DeviceArrays::make(const std::string& name, DType dtype, core::Shape shape,
                              const Context& context) {
  TensorView view = TensorView::row_major(nullptr, dtype, shape, device_);
  if (allocate_) {
    view.data = allocate_(name, dtype, shape);
  } else {
    const auto release = [&backend = backend_, device = device_.index, stream = context.stream](
                             void* memory) { backend.release(memory, device, stream); };
    std::shared_ptr<void> memory(
        backend_.allocate(view.elements() * size_of(dtype), device_.index, context.stream),
        release);
    view.data = owned_.emplace_back(std::move(memory)).get();
  }
  if (view.data == nullptr) throw OutOfMemory(core::join("KVCache: could not allocate ", name));
  return view;
}

void DeviceArrays::require_uploads(const Context& context) const {
  if (!backend_.is_capturing(device_.index, context.stream)) return;
  throw BackendError(
      "KVCache: of its changes, only write can be captured in a CUDA graph; call extend outside "
      "the graph, before each replay");
}

}  // namespace foveal::api
