#include "runtime/hip/device.h"

#include <deque>

#include "base/text.h"
#include "runtime/hip/driver.h"
#include "runtime/jit/kernel_store.h"

namespace foveal::hip {
namespace {

DeviceModel query_model(int device) {
  DeviceProperties properties{};
  check(driver().device_properties(&properties, device), "query the GPU");
  const std::string features = properties.architecture;
  const std::string target = features.substr(0, features.find(':'));
  const bool supported = target == "gfx942" || target == "gfx950";

  // A partition of a GPU has its share of the rates.
  DeviceModel model = device_model(supported ? target : "gfx942");
  const double share = static_cast<double>(properties.compute_units) / model.compute_units;
  model.matrix_tflops *= share;
  model.vector_tflops *= share;
  model.memory_gbps *= share;
  model.l2_bytes = model.l2_bytes * properties.compute_units / model.compute_units;
  model.compute_units = properties.compute_units;
  model.shared_memory_bytes = static_cast<std::int64_t>(properties.shared_bytes_per_block);
  model.name = properties.name;
  if (!supported) {
    model.name += " (" + target + ")";
    model.backend = BackendKind::automatic;
    model.architecture = 0;
  }
  return model;
}

std::deque<Gpu>& gpus() {
  const Driver& hip = driver();
  // Never destroyed: other threads may still be launching while the process exits.
  static auto* const kAll = [&hip] {
    int count = 0;
    check(hip.device_count(&count), "count the GPUs");
    auto* all = new std::deque<Gpu>(count);
    for (int device = 0; device < count; ++device) (*all)[device].model = query_model(device);
    return all;
  }();
  return *kAll;
}

}  // namespace

int device_count() { return static_cast<int>(gpus().size()); }

Gpu& gpu_at(int device) {
  if (device < 0 || device >= device_count()) {
    throw InvalidArgument(
        core::join("there is no device hip:", device, "; the runtime lists ", device_count()));
  }
  return gpus()[device];
}

DeviceScope::DeviceScope(int device) : device_(device) {
  check(driver().current_device(&previous_), "find the current GPU");
  if (previous_ != device_) check(driver().set_device(device_), "switch the current GPU");
}

DeviceScope::~DeviceScope() {
  if (previous_ != device_) driver().set_device(previous_);
}

SetupScope::SetupScope(int device) : device_(device), mode_(kRelaxedCaptureMode) {
  driver().exchange_capture_mode(&mode_);
}

SetupScope::~SetupScope() { driver().exchange_capture_mode(&mode_); }

void* load_unchecked(const cuda::KernelSource& build, int device) {
  // The runtime may go on reading the image for as long as the module lives, which is for good.
  const auto* const image = new std::string(
      cuda::KernelStore::of_process().cubin(build, gpu_at(device).model.architecture));
  const SetupScope setup(device);
  void* module = nullptr;
  void* function = nullptr;
  check(driver().load_module(&module, image->data()), "load a kernel");
  check(driver().module_function(&function, module, build.name.c_str()), "load a kernel");
  return function;
}

}  // namespace foveal::hip
