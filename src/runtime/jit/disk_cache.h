// Compiled kernels in a folder, one file for each. Processes share it with no locks.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/jit/digest.h"

namespace foveal::cuda {

class DiskCache {
 public:
  static constexpr std::size_t kDefaultBytes = std::size_t{1} << 30U;

  struct Usage {
    std::size_t entries = 0;
    std::size_t bytes = 0;
  };

  /// With an empty `folder`, nothing is found or kept.
  explicit DiskCache(const std::string& folder, std::size_t max_bytes = kDefaultBytes);
  /// The one that FOVEAL_CACHE_DIR and FOVEAL_CACHE_MIB describe.
  static DiskCache from_environment();

  [[nodiscard]] const std::string& folder() const { return folder_; }
  [[nodiscard]] std::size_t max_bytes() const { return max_bytes_; }
  /// Cubins are code, so a folder that others can write to is neither read nor written.
  [[nodiscard]] bool is_private() const;
  [[nodiscard]] Usage usage() const;

  /// Nothing if the entry is absent or damaged. One that is found counts as just used.
  [[nodiscard]] std::optional<std::string> find(std::string_view name, const Digest& key) const;
  /// Writes an entry, and deletes the least recently used until the rest fit. Throws BackendError
  /// with the reason that it could not be written.
  void keep(std::string_view name, const Digest& key, const std::string& cubin) const;
  /// What an entry for `cubin` takes of max_bytes().
  static std::size_t entry_bytes(const std::string& cubin);

 private:
  [[nodiscard]] std::string path_of(std::string_view name, const Digest& key) const;
  void trim() const;

  std::string folder_;
  std::size_t max_bytes_;
};

}  // namespace foveal::cuda
