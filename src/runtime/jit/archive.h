// The stored form of compiled kernels. A bundle holds many; a cache entry holds one.
//
//   "FOVEALKB"  u32 format  u32 length, release  u32 count
//   count times:  key[16]  checksum[16]  u32 length, cubin
//
// Integers are little-endian. The checksum covers the key and the cubin.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "runtime/jit/digest.h"

namespace foveal::cuda {

class Archive {
 public:
  static std::string serialize(std::string_view release,
                               const std::map<Digest, std::string>& cubins);

  /// Takes any bytes. Throws BackendError, with a clause that says what is wrong with them.
  explicit Archive(std::string bytes);

  /// The version of foveal that wrote it.
  [[nodiscard]] const std::string& release() const { return release_; }
  [[nodiscard]] std::size_t size() const { return records_.size(); }
  /// Throws BackendError if that kernel is damaged. Only it is summed: bundles may be large.
  [[nodiscard]] std::optional<std::string> find(const Digest& key) const;

 private:
  struct Record {
    Digest checksum;
    std::size_t offset;
    std::size_t size;
  };

  std::string bytes_;
  std::string release_;
  std::map<Digest, Record> records_;
};

}  // namespace foveal::cuda
