// What this machine can run, and where its GPU kernels come from. See docs/deployment.md.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "foveal/attention.h"
#include "foveal/matmul.h"
#include "foveal/plan.h"

namespace foveal {

struct BackendStatus {
  BackendKind backend = BackendKind::automatic;
  std::vector<Device> devices;  ///< Those that it runs on; device_model() describes each.
  std::string missing;          ///< If there is none: why, and what to do.
};

/// One entry for each of cpu, hopper, cuda, sycl and hip.
FOVEAL_API std::vector<BackendStatus> backend_status();

struct KernelCacheStatus {
  std::string compiler;  ///< NVRTC or hipRTC, with its path; empty if it cannot be loaded.
  std::string compiler_missing;
  std::string folder;  ///< Empty if there is none that is private to the user.
  std::size_t entries = 0;
  std::size_t bytes = 0;
  std::size_t max_bytes = 0;  ///< Past this, the least recently used entries are deleted.
  std::string bundle;         ///< FOVEAL_BUNDLE, or empty.
  std::size_t bundle_entries = 0;
  std::string bundle_error;  ///< Why the bundle cannot be used, if so.
  /// Where the kernels that this process has asked for came from.
  std::size_t from_bundle = 0;
  std::size_t from_disk = 0;
  std::size_t compiled = 0;
};

FOVEAL_API KernelCacheStatus kernel_cache_status();
/// KernelCacheStatus::compiled alone, which is cheap enough to read after every request.
FOVEAL_API std::size_t compilations();

/// CUDA or HIP kernels to compile ahead of time, on a machine that needs no GPU.
class FOVEAL_API KernelSet {
 public:
  /// Called after each kernel, on the calling thread. If it throws, the work stops.
  using Progress = std::function<void(std::size_t done, std::size_t total)>;

  KernelSet();
  KernelSet(KernelSet&&) noexcept;
  KernelSet& operator=(KernelSet&&) noexcept;
  ~KernelSet();

  /// Adds the kernels that this call would use on `device`; with `all_candidates`, also those that
  /// the planner weighed against them. No array is read.
  void add(const AttentionArgs& args, const AttentionOptions& options, const DeviceModel& device,
           bool all_candidates = false);
  void add(const MatmulArgs& args, const MatmulOptions& options, const DeviceModel& device,
           bool all_candidates = false);
  /// Adds the kernels of every call that differs from this one only in its batch size and lengths,
  /// or for matmul in the rows of a. No schedule, tile or candidate may be forced.
  void add_every_length(const AttentionArgs& args, const AttentionOptions& options,
                        const DeviceModel& device);
  void add_every_length(const MatmulArgs& args, const MatmulOptions& options,
                        const DeviceModel& device);
  /// Adds the kernels that rotate keys of `dtype`, append them to a cache, move them there, and
  /// merge results, for rows that are aligned to 16 bytes.
  void add_cache_kernels(DType dtype, DType cache_dtype, const DeviceModel& device);
  /// Adds those of them that append.
  void add_append_kernels(DType dtype, DType cache_dtype, const DeviceModel& device);
  void add_norm_kernels(DType dtype, const DeviceModel& device);
  [[nodiscard]] std::size_t size() const;

  /// Puts them all in the disk cache. With `threads` at 0, uses every core.
  void compile(int threads = 0, const Progress& progress = {}) const;
  /// Makes them ready to launch on a GPU of this machine, compiling those that neither the bundle
  /// nor the disk cache has.
  void load(Device device, int threads = 0, const Progress& progress = {}) const;
  /// Compiles them, and writes them to a file for FOVEAL_BUNDLE.
  void write_bundle(const std::string& path, int threads = 0, const Progress& progress = {}) const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace foveal
