// The library's entry point: devices, queues and memory.
#include <algorithm>
#include <cstring>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <vector>

#include "runtime/sycl/device/launch.h"

namespace foveal::oneapi {
namespace {

namespace info = sycl::info::device;

template <class Call>
auto translated(const char* doing, Call call) {
  try {
    return call();
  } catch (const sycl::exception& error) {
    throw BackendError(std::string("SYCL could not ") + doing + ": " + error.what());
  }
}

std::string what_it_lacks(const sycl::device& device) {
  if (std::ranges::count(device.get_info<info::sub_group_sizes>(), kSubGroupSize) == 0) {
    return "sub-groups of 16";
  }
  if (device.get_info<info::max_work_group_size>() < kSyclMaxItems) return "work-groups of 256";
  if (!device.has(sycl::aspect::usm_device_allocations) ||
      !device.has(sycl::aspect::usm_host_allocations))
    return "unified shared memory";
  return device.has(sycl::aspect::fp16) ? "" : "float16";
}

/// An Intel GPU reports its vector engines as compute units; several share one local memory.
int cores_of(const sycl::device& device) {
  const auto units = device.get_info<info::max_compute_units>();
  if (!device.is_gpu() || !device.has(sycl::aspect::ext_intel_gpu_eu_count_per_subslice))
    return units;
  const auto sharing = device.get_info<sycl::ext::intel::info::device::gpu_eu_count_per_subslice>();
  return std::max(units / std::max(sharing, 1U), 1U);
}

class SyclRuntime final : public Runtime {
 public:
  [[nodiscard]] int device_count() const override { return static_cast<int>(devices_.size()); }

  [[nodiscard]] DeviceFacts facts(int index) const override {
    return translated("query a device", [&device = devices_[index]] {
      return DeviceFacts{
          .name = device.get_info<info::name>(),
          .lacks = what_it_lacks(device),
          .is_gpu = device.is_gpu(),
          .has_dpas = xe::runs_on(device),
          .cores = cores_of(device),
          .clock_mhz = static_cast<int>(device.get_info<info::max_clock_frequency>()),
          .local_bytes = static_cast<std::int64_t>(device.get_info<info::local_mem_size>()),
          .cache_bytes = static_cast<std::int64_t>(device.get_info<info::global_mem_cache_size>())};
    });
  }

  [[nodiscard]] void* allocate(Stream stream, std::size_t bytes) const override {
    void* memory = translated("allocate", [&] {
      return sycl::malloc_device(std::max<std::size_t>(bytes, 1), queue_of(stream));
    });
    if (memory != nullptr) return memory;
    throw OutOfMemory("SYCL could not allocate " + std::to_string(bytes) + " bytes");
  }

  [[nodiscard]] FaultWords fault_words(Stream stream) const override {
    return translated("allocate on the host", [&] {
      const sycl::context context = queue_of(stream).get_context();
      const std::scoped_lock lock(mutex_);
      FaultWords& faults = fault_words_[stream.device][context];
      if (faults.words != nullptr) return faults;
      faults.words = sycl::malloc_host<i32>(kFaults, context);
      if (faults.words == nullptr) throw OutOfMemory("SYCL could not allocate on the host");
      std::fill_n(faults.words, kFaults, 0);
      return faults;
    });
  }

  void wait(Stream stream) const override {
    on(stream, "wait for the queue", [](sycl::queue& queue) { queue.wait_and_throw(); });
  }

  void release(Stream stream, void* memory) const override {
    on(stream, "free memory", [&](sycl::queue& queue) {
      queue.wait();
      sycl::free(memory, queue);
    });
  }

  void copy(Stream stream, void* to, const void* from, std::size_t bytes) const override {
    on(stream, "copy", [&](sycl::queue& queue) { queue.memcpy(to, from, bytes).wait_and_throw(); });
  }

  void multiply(Stream stream, Scalar dtype, TileSample& sample) const override {
    const auto free = [&](void* memory) { release(stream, memory); };
    const std::unique_ptr<void, decltype(free)> memory(allocate(stream, sizeof sample), free);
    copy(stream, memory.get(), &sample, sizeof sample);
    on(stream, "multiply a tile", [&](sycl::queue& queue) {
      xe::launch_sample(queue, dtype, static_cast<TileSample*>(memory.get()));
    });
    copy(stream, &sample, memory.get(), sizeof sample);
  }

  void clear(Stream stream, void* memory, std::size_t bytes) const override {
    on(stream, "clear the workspace", [&](sycl::queue& queue) { queue.memset(memory, 0, bytes); });
  }

  void attention(Stream stream, const SyclAttentionParams& params) const override {
    on(stream, "run attention", [&](sycl::queue& queue) { launch_attention(queue, params); });
  }

  void matmul(Stream stream, const SyclMatmulParams& params) const override {
    on(stream, "run matmul", [&](sycl::queue& queue) { launch_matmul(queue, params); });
  }

  void xe_attention(Stream stream, const XeAttentionParams& params) const override {
    on(stream, "run attention", [&](sycl::queue& queue) { xe::launch_attention(queue, params); });
  }

  void xe_matmul(Stream stream, const XeMatmulParams& params) const override {
    on(stream, "run matmul", [&](sycl::queue& queue) { xe::launch_matmul(queue, params); });
  }

  void scan_mask(Stream stream, const MaskScan& scan) const override {
    on(stream, "prepare a mask", [&](sycl::queue& queue) { launch_mask_scan(queue, scan); });
  }

  void transfer(Stream stream, const TransferConfig& build, const Transfer& transfer,
                const TransferGrid& grid, std::span<const u64> constants) const override {
    on(stream, "rotate or append", [&](sycl::queue& queue) {
      if (build.from == Scalar::f64 && !queue.get_device().has(sycl::aspect::fp64)) {
        throw InvalidType("the keys are float64, which sycl:" + std::to_string(stream.device) +
                          " does not have; expected float16, bfloat16 or float32");
      }
      launch_transfer(queue, build, transfer, grid, constants);
    });
  }

  void merge(Stream stream, const MergeConfig& build, const MergeParams& params) const override {
    on(stream, "merge", [&](sycl::queue& queue) { launch_merge(queue, build, params); });
  }

  void normalise(Stream stream, const NormConfig& build, const NormParams& params) const override {
    on(stream, "rms_norm", [&](sycl::queue& queue) { launch_norm(queue, build, params); });
  }

 private:
  /// The default queue is in the platform's default context, where DLPack's oneAPI arrays live.
  sycl::queue& queue_of(Stream stream) const {
    const sycl::device& device = devices_[stream.device];
    if (auto* given = static_cast<sycl::queue*>(stream.queue)) {
      if (given->get_device() == device) return *given;
      throw InvalidArgument("the queue is on " + given->get_device().get_info<info::name>() +
                            "; expected the arrays' device, sycl:" + std::to_string(stream.device));
    }
    const std::scoped_lock lock(mutex_);
    std::optional<sycl::queue>& own = default_queues_[stream.device];
    if (!own) own.emplace(device, rethrow_first, sycl::property::queue::in_order{});
    return *own;
  }

  static void rethrow_first(const sycl::exception_list& errors) {
    if (errors.size() > 0) std::rethrow_exception(*errors.begin());
  }

  /// Barriers make an out-of-order queue take this one command in order.
  template <class Submit>
  void on(Stream stream, const char* doing, Submit submit) const {
    translated(doing, [&] {
      sycl::queue& queue = queue_of(stream);
      if (!queue.is_in_order()) queue.ext_oneapi_submit_barrier();
      submit(queue);
      if (!queue.is_in_order()) queue.ext_oneapi_submit_barrier();
    });
  }

  std::vector<sycl::device> devices_ = sycl::device::get_devices();
  mutable std::mutex mutex_;
  mutable std::vector<std::optional<sycl::queue>> default_queues_{devices_.size()};
  mutable std::vector<std::unordered_map<sycl::context, FaultWords>> fault_words_{devices_.size()};
};

}  // namespace
}  // namespace foveal::oneapi

extern "C" FOVEAL_API const foveal::oneapi::Runtime* foveal_sycl_runtime(const char* digest) {
  using namespace foveal::oneapi;
  if (std::strcmp(digest, FOVEAL_SYCL_DIGEST) != 0) return nullptr;
  // Never destroyed: the SYCL runtime may be gone by the time that static objects are.
  static const Runtime* const runtime = translated("list devices", [] { return new SyclRuntime; });
  return runtime;
}
