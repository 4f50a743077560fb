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

/// One entry for each of cpu, hopper, cuda and sycl.
FOVEAL_API std::vector<BackendStatus> backend_status();

struct KernelCacheStatus {
  std::string compiler;  ///< NVRTC's version and path; empty if it cannot be loaded.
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

/// CUDA kernels to compile ahead of time, on a machine that needs no GPU.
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
  /// Adds the kernels that rotate keys of `dtype`, append them to a cache, move them there, and
  /// merge results, for rows that are aligned to 16 bytes.
  void add_cache_kernels(DType dtype, DType cache_dtype, const DeviceModel& device);
  [[nodiscard]] std::size_t size() const;

  /// Puts them all in the disk cache. With `threads` at 0, uses every core.
  void compile(int threads = 0, const Progress& progress = {}) const;
  /// Compiles them, and writes them to a file for FOVEAL_BUNDLE.
  void write_bundle(const std::string& path, int threads = 0, const Progress& progress = {}) const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace foveal
