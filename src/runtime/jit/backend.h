// What the back ends for NVIDIA and AMD GPUs share. Both compile their kernels at run time, and
// the small kernels from the same source.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "runtime/plan.h"
#include "runtime/runtime.h"

namespace foveal::cuda {

struct LaunchShape {
  std::int64_t blocks = 1;
  int threads = 0;
  int shared_bytes = 0;  ///< Dynamic; up to the device's limit.
  int cluster = 1;       ///< Blocks, up to 16.
  /// Lets the kernel start before the one ahead of it has ended, so it must run
  /// griddepcontrol.wait before it touches global memory. Ignored before Hopper.
  bool overlap_previous = false;
};

class GpuBackend : public planner::Backend {
 public:
  /// Looks in memory, the bundle and the disk cache, and then compiles.
  [[nodiscard]] void* load(const KernelSource& build, int device) const final;
  /// `kernel` is from load(), and `params` points to its one parameter.
  virtual void launch(void* kernel, const LaunchShape& shape, const void* params, int device,
                      void* stream) const = 0;

  // These refuse a stream that is being captured.
  void upload(void* to, const void* from, std::size_t bytes, int device, void* stream) const final;
  void download(void* to, const void* from, std::size_t bytes, int device,
                void* stream) const final;
  void synchronize(int device, void* stream) const final;

  // These are defined in src/kernels.
  void transfer(const portable::Transfer& transfer, std::span<const portable::u64> constants,
                int device, const Context& context) const final;
  void merge(const portable::Merge& merge, int device, const Context& context) const final;
  void normalise(const portable::Norm& norm, int device, const Context& context) const final;
  void scan_mask(const portable::MaskScan& scan, int device, const Context& context) const final;
  void copy(const TensorView& from, const TensorView& to, const Context& context) const final;

 protected:
  enum class Direction { to_device, to_host };

  /// `api` is "CUDA" or "HIP".
  explicit GpuBackend(const char* api) : api_(api) {}

  [[nodiscard]] virtual void* load_anew(const KernelSource& build, int device) const = 0;
  virtual void queue_copy(Direction direction, void* to, const void* from, std::size_t bytes,
                          int device, void* stream) const = 0;
  virtual void wait(int device, void* stream) const = 0;

 private:
  /// Has a lock of its own, so that different kernels compile side by side, and each only once.
  struct Loaded {
    std::mutex loading;
    void* function = nullptr;
  };

  void refuse_to_capture_copy(int device, void* stream) const;

  const char* api_;
  mutable std::mutex mutex_;
  /// It grows only with the builds in use, and none depends on a length or batch size.
  mutable std::map<int, std::map<std::string, Loaded>> loaded_;
};

/// Spares a call the writing of its source. A thread meets few builds, so a list will do.
template <class Key, class MakeSource>
void* kernel_for(const GpuBackend& gpu, const Key& key, int device, MakeSource make_source) {
  struct Entry {
    Key key;
    const GpuBackend* gpu;
    int device;
    void* kernel;
  };
  thread_local std::vector<Entry> entries;
  for (const Entry& entry : entries) {
    if (entry.key == key && entry.gpu == &gpu && entry.device == device) return entry.kernel;
  }
  return entries.emplace_back(Entry{key, &gpu, device, gpu.load(make_source(), device)}).kernel;
}

/// Adds a launch of `build`. `params_of(problem, call)` gives its parameter, and should only fill
/// in addresses.
template <class Problem, class ParamsOf>
void add_launch(const GpuBackend& gpu, planner::Plan<Problem>& plan, KernelSource build,
                const LaunchShape& shape, const ParamsOf& params_of) {
  plan.launches.push_back([&gpu, index = plan.builds.size(), shape, params_of](
                              Problem& problem, const planner::Call& call) {
    const auto params = params_of(problem, call);
    static_assert(std::is_trivially_copyable_v<decltype(params)>);
    gpu.launch(call.loaded[index], shape, &params, call.device, call.context.stream);
  });
  plan.builds.push_back(std::move(build));
}

/// What marks a workspace's counter as started. It is random, so that no caller's data holds it,
/// and the same for the life of the process.
std::uint64_t counter_tag();

/// Freed scratch up to this much is kept, so that a call after a synchronisation maps no memory.
inline constexpr std::uint64_t kKeptScratchBytes = std::uint64_t{128} << 20U;

}  // namespace foveal::cuda
