// Where a cubin comes from: a read-only bundle, then the disk cache, then the compiler.
#pragma once

#include <atomic>
#include <map>
#include <optional>
#include <string>

#include "foveal/runtime.h"
#include "runtime/jit/archive.h"
#include "runtime/jit/disk_cache.h"
#include "runtime/jit/kernel_source.h"

namespace foveal::cuda {

/// Covers all the text that the compiler would read, and its options. It leaves out the compiler's
/// version, which a server with a bundle cannot know; the disk cache adds that.
Digest kernel_key(const KernelSource& source, int architecture);

/// Throws BackendError if the file cannot be written.
void write_bundle(const std::string& path, const std::map<Digest, std::string>& cubins);

/// Safe to use from many threads, and from many processes on one folder.
class KernelStore {
 public:
  /// `bundle_path` may be empty.
  KernelStore(DiskCache disk, std::string bundle_path);

  /// The one that the environment described when it was first needed.
  static KernelStore& of_process();

  /// A bad bundle is an error. A cache entry that is bad, or cannot be written, costs only time.
  std::string cubin(const KernelSource& source, int architecture);
  /// For making a bundle, which must not depend on an old one.
  std::string unbundled_cubin(const KernelSource& source, int architecture) {
    return from_disk_or_compiler(source, architecture, /*must_keep=*/false);
  }
  /// Compiles unless the disk cache has it, and returns the bytes that it takes there. Throws
  /// BackendError if it cannot be written.
  std::size_t fill(const KernelSource& source, int architecture);

  [[nodiscard]] KernelCacheStatus status() const;
  [[nodiscard]] std::size_t compilations() const { return compiled_; }

 private:
  [[nodiscard]] std::optional<std::string> from_bundle(const Digest& key) const;
  std::string from_disk_or_compiler(const KernelSource& source, int architecture, bool must_keep);
  [[nodiscard]] std::string bundle_error(std::string_view reason) const;

  DiskCache disk_;
  std::string bundle_path_;
  std::optional<Archive> bundle_;
  std::string bundle_error_;
  std::atomic<std::size_t> from_bundle_ = 0;
  std::atomic<std::size_t> from_disk_ = 0;
  std::atomic<std::size_t> compiled_ = 0;
};

}  // namespace foveal::cuda
