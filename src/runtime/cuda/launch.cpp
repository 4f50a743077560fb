#include "runtime/cuda/launch.h"

#include <array>

#include "runtime/cuda/device.h"
#include "runtime/cuda/driver.h"
#include "runtime/jit/kernel_store.h"

namespace foveal::cuda {
namespace {

constexpr int kHopper = 90;

}  // namespace

void* load_anew(const KernelSource& source, int device) {
  require_supported(device);
  const DeviceModel& model = model_of(device);
  const std::string cubin = KernelStore::of_process().cubin(source, model.architecture);

  const Driver& cuda = driver();
  const DeviceScope scope(device);
  const SetupScope setup;
  void* module = nullptr;
  void* function = nullptr;
  check(cuda.load_module(&module, cubin.data()), "load a kernel");
  check(cuda.module_function(&function, module, source.name.c_str()), "load a kernel");

  int static_bytes = 0;
  check(cuda.function_attribute(&static_bytes, FunctionAttribute::static_shared_bytes, function),
        "query a kernel");
  check(cuda.set_function_attribute(function, FunctionAttribute::max_dynamic_shared_bytes,
                                    static_cast<int>(model.shared_memory_bytes) - static_bytes),
        "raise a kernel's shared memory");
  if (model.architecture == kHopper) {
    check(cuda.set_function_attribute(function, FunctionAttribute::large_clusters_allowed, 1),
          "allow a kernel large clusters");
  }
  return function;
}

void launch(void* kernel, const LaunchShape& shape, const void* params, const DeviceScope& scope,
            void* stream) {
  using Id = LaunchAttribute::Id;
  std::array<LaunchAttribute, 2> attributes;
  unsigned count = 0;
  if (shape.cluster > 1) {
    attributes[count++] = {Id::cluster_shape, {static_cast<unsigned>(shape.cluster), 1, 1}};
  }
  if (shape.overlap_previous && model_of(scope.device()).architecture >= kHopper) {
    attributes[count++] = {Id::overlap_previous, {1}};
  }
  const LaunchConfig config{{static_cast<unsigned>(shape.blocks), 1, 1},
                            {static_cast<unsigned>(shape.threads), 1, 1},
                            static_cast<unsigned>(shape.shared_bytes),
                            stream,
                            attributes.data(),
                            count};
  check(driver().launch(&config, kernel, &params, nullptr), "launch a kernel");
}

}  // namespace foveal::cuda
