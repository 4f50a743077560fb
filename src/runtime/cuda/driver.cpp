#include "runtime/cuda/driver.h"

#include <pthread.h>

#include <atomic>

#include "base/shared_library.h"

namespace foveal::cuda {
namespace {

constexpr const char* kLibrary = "libcuda.so.1";
constexpr const char* kForked =
    "CUDA cannot be used in a process forked from one that had used it: start workers with "
    "\"spawn\", or fork before the first GPU call";

std::atomic<bool> forked{false};

Driver bind_driver(const core::SharedLibrary& library) {
  Driver d{};
  library.bind(d.init, "cuInit");
  library.bind(d.version, "cuDriverGetVersion");
  library.bind(d.error_string, "cuGetErrorString");
  library.bind(d.device_count, "cuDeviceGetCount");
  library.bind(d.device_name, "cuDeviceGetName");
  library.bind(d.device_attribute, "cuDeviceGetAttribute");
  library.bind(d.retain_primary_context, "cuDevicePrimaryCtxRetain");
  library.bind(d.current_context, "cuCtxGetCurrent");
  library.bind(d.push_context, "cuCtxPushCurrent_v2");
  library.bind(d.pop_context, "cuCtxPopCurrent_v2");
  library.bind(d.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode");
  library.bind(d.is_capturing, "cuStreamIsCapturing");
  library.bind(d.synchronize, "cuStreamSynchronize");
  library.bind(d.load_module, "cuModuleLoadData");
  library.bind(d.module_function, "cuModuleGetFunction");
  library.bind(d.function_attribute, "cuFuncGetAttribute");
  library.bind(d.set_function_attribute, "cuFuncSetAttribute");
  library.bind(d.launch, "cuLaunchKernelEx");
  library.bind(d.create_pool, "cuMemPoolCreate");
  library.bind(d.set_pool_attribute, "cuMemPoolSetAttribute");
  library.bind(d.allocate, "cuMemAllocFromPoolAsync");
  library.bind(d.allocate_on_host, "cuMemAllocHost_v2");
  library.bind(d.release, "cuMemFreeAsync");
  library.bind(d.copy_to_device, "cuMemcpyHtoDAsync_v2");
  library.bind(d.copy_to_host, "cuMemcpyDtoHAsync_v2");
  library.bind(d.encode_tensor_map, "cuTensorMapEncodeTiled");
  return d;
}

std::string describe(const Driver& d, Result result) {
  const char* text = nullptr;
  d.error_string(result, &text);
  return core::join(text != nullptr ? text : "unknown error", " (CUDA error ",
                    static_cast<int>(result), ")");
}

Driver start_driver() {
  const core::SharedLibrary library(kLibrary);
  if (!library) {
    throw BackendError(core::join("no NVIDIA driver was found (", library.error(),
                                  "): install one for CUDA 12 or later"));
  }
  const Driver d = bind_driver(library);
  const Result result = d.init(0);
  if (result == Result::not_initialized) throw BackendError(kForked);
  if (result == Result::no_device) {
    throw BackendError("the NVIDIA driver sees no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES");
  }
  if (result != Result::success) {
    throw BackendError(core::join("the NVIDIA driver did not start: ", describe(d, result)));
  }
  pthread_atfork(nullptr, nullptr, [] { forked.store(true, std::memory_order_relaxed); });
  return d;
}

}  // namespace

const Driver& driver() {
  if (forked.load(std::memory_order_relaxed)) throw BackendError(kForked);
  static const Driver kDriver = start_driver();
  return kDriver;
}

int driver_major_version() {
  const core::SharedLibrary library(kLibrary);
  if (!library) return 0;
  decltype(Driver::version) query = nullptr;
  library.bind(query, "cuDriverGetVersion");
  int version = 0;
  return query(&version) == Result::success ? version / 1000 : 0;
}

void fail(Result result, const char* action) {
  std::string message = core::join("could not ", action, ": ", describe(driver(), result));
  if (result == Result::out_of_memory) throw OutOfMemory(message);
  if (result == Result::invalid_image || result == Result::no_binary_for_gpu) {
    message += core::join("; the driver runs CUDA ", driver_major_version(),
                          ", and needs kernels from an NVRTC no newer than that");
  }
  throw BackendError(message);
}

}  // namespace foveal::cuda
