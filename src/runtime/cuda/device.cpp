#include "runtime/cuda/device.h"

#include <array>
#include <atomic>
#include <cstring>
#include <mutex>
#include <vector>

#include "base/text.h"
#include "runtime/cuda/driver.h"
#include "runtime/jit/backend.h"

namespace foveal::cuda {
namespace {

struct Gpu {
  DeviceModel model;
  std::mutex setup;
  std::atomic<void*> context{nullptr};
  std::atomic<void*> pool{nullptr};
  std::atomic<void*> fault_words{nullptr};
};

/// Dense 16-bit operations with float32 sums, by one multiprocessor in one clock, through the
/// instructions that foveal uses there.
double matrix_operations_per_clock(int architecture) {
  if (architecture == 90) return 4096;
  return architecture == 80 || architecture / 10 == 10 ? 2048 : 1024;
}

DeviceModel query_model(int device) {
  const auto attribute = [device](DeviceAttribute which) {
    int value = 0;
    check(driver().device_attribute(&value, which, device), "query the GPU");
    return value;
  };
  const int architecture = 10 * attribute(DeviceAttribute::capability_major) +
                           attribute(DeviceAttribute::capability_minor);
  DeviceModel model = device_model(architecture == 90 ? "h100" : "a100");
  const int units = attribute(DeviceAttribute::multiprocessors);
  const double clock_ghz = 1e-6 * attribute(DeviceAttribute::clock_khz);
  const double memory_gbps = 2e-6 * attribute(DeviceAttribute::memory_clock_khz) *
                             attribute(DeviceAttribute::memory_bus_bits) / 8;

  // The built-in rates are for the clock that the chip sustains; keep them for the same chip.
  if (architecture != model.architecture || units != model.compute_units) {
    model.clock_ghz = clock_ghz;
    model.matrix_tflops = 1e-3 * units * clock_ghz * matrix_operations_per_clock(architecture);
    model.vector_tflops = 1e-3 * units * clock_ghz * (architecture == 80 ? 128 : 256);
    model.fitted = false;
  }
  if (memory_gbps > 1.1 * model.memory_gbps || (memory_gbps > 0 && !model.fitted)) {
    model.memory_gbps = memory_gbps;
    model.fitted = false;
  }
  std::array<char, 256> name{};
  check(driver().device_name(name.data(), name.size() - 1, device), "query the GPU");
  model.name = name.data();
  model.architecture = architecture;
  if (architecture < 80) model.backend = BackendKind::automatic;
  model.compute_units = units;
  model.shared_memory_bytes = attribute(DeviceAttribute::shared_bytes_per_block);
  model.registers = attribute(DeviceAttribute::registers_per_multiprocessor);
  model.l2_bytes = attribute(DeviceAttribute::l2_bytes);
  return model;
}

std::vector<Gpu>& gpus() {
  const Driver& cuda = driver();
  // Never destroyed: other threads may still be launching while the process exits.
  static auto* const kAll = [&cuda] {
    int count = 0;
    check(cuda.device_count(&count), "count the GPUs");
    auto* all = new std::vector<Gpu>(count);
    for (int device = 0; device < count; ++device) (*all)[device].model = query_model(device);
    return all;
  }();
  return *kAll;
}

Gpu& gpu_at(int device) {
  std::vector<Gpu>& all = gpus();
  if (device < 0 || static_cast<std::size_t>(device) >= all.size()) {
    throw InvalidArgument(
        core::join("there is no device cuda:", device, "; the driver lists ", all.size()));
  }
  return all[device];
}

template <class Create>
void* created_once(Gpu& gpu, std::atomic<void*>& handle, Create create) {
  if (void* existing = handle.load(std::memory_order_acquire)) return existing;
  const std::lock_guard lock(gpu.setup);
  if (handle.load() == nullptr) {
    const SetupScope setup;
    handle.store(create());
  }
  return handle.load();
}

}  // namespace

int device_count() { return static_cast<int>(gpus().size()); }

const DeviceModel& model_of(int device) { return gpu_at(device).model; }

void require_supported(int device) {
  const DeviceModel& model = model_of(device);
  if (model.backend != BackendKind::automatic) return;
  throw BackendError(core::join("cuda:", device, " (", model.name, ") has compute capability ",
                                model.architecture / 10, ".", model.architecture % 10,
                                "; foveal needs 8.0 or later"));
}

DeviceScope::DeviceScope(int device) : device_(device) {
  Gpu& gpu = gpu_at(device);
  void* const wanted = created_once(gpu, gpu.context, [device] {
    void* context = nullptr;
    check(driver().retain_primary_context(&context, device), "create a CUDA context");
    return context;
  });
  void* current = nullptr;
  check(driver().current_context(&current), "find the current CUDA context");
  if (current == wanted) return;
  check(driver().push_context(wanted), "switch the CUDA context");
  pushed_ = true;
}

DeviceScope::~DeviceScope() {
  void* popped = nullptr;
  if (pushed_) driver().pop_context(&popped);
}

SetupScope::SetupScope() : mode_(kRelaxedCaptureMode) { driver().exchange_capture_mode(&mode_); }

SetupScope::~SetupScope() { driver().exchange_capture_mode(&mode_); }

void* allocate_scratch(std::size_t bytes, int device, void* stream) {
  const DeviceScope scope(device);
  Gpu& gpu = gpu_at(device);
  void* const pool = created_once(gpu, gpu.pool, [device] {
    const PoolProperties properties{.device = device};
    void* created = nullptr;
    check(driver().create_pool(&created, &properties), "create a memory pool");
    check(driver().set_pool_attribute(created, kPoolReleaseThreshold, &kKeptScratchBytes),
          "configure a memory pool");
    return created;
  });
  void* memory = nullptr;
  const Result result = driver().allocate(&memory, bytes, pool, stream);
  if (result != Result::success) {
    fail(result, core::join("allocate ", bytes, " bytes on cuda:", device).c_str());
  }
  return memory;
}

portable::FaultWords fault_words_of(int device) {
  Gpu& gpu = gpu_at(device);
  void* words = gpu.fault_words.load(std::memory_order_acquire);
  if (words == nullptr) {
    const DeviceScope scope(device);
    words = created_once(gpu, gpu.fault_words, [] {
      constexpr std::size_t kBytes = portable::kFaults * sizeof(portable::i32);
      void* created = nullptr;
      // With unified addressing, the GPU sees it at the host's address.
      check(driver().allocate_on_host(&created, kBytes), "pin host memory");
      return std::memset(created, 0, kBytes);
    });
  }
  return {static_cast<portable::i32*>(words)};
}

}  // namespace foveal::cuda
