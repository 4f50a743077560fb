#include "runtime/jit/archive.h"

#include <cstring>

#include "foveal/error.h"

namespace foveal::cuda {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "FOVEALKB";
constexpr std::uint32_t kFormat = 1;

template <class T>
void put(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

void put_counted(std::string& bytes, std::string_view text) {
  put(bytes, static_cast<std::uint32_t>(text.size()));
  bytes += text;
}

struct Reader {
  std::string_view rest;

  std::string_view take(std::size_t size) {
    if (size > rest.size()) throw BackendError("it is cut short");
    const std::string_view taken = rest.substr(0, size);
    rest.remove_prefix(size);
    return taken;
  }

  template <class T>
  T get() {
    T value;
    std::memcpy(&value, take(sizeof(T)).data(), sizeof(T));
    return value;
  }

  std::string_view get_counted() { return take(get<std::uint32_t>()); }
};

Digest checksum_of(const Digest& key, std::string_view cubin) {
  return Hasher().add(key).add(cubin).digest();
}

}  // namespace

std::string Archive::serialize(std::string_view release,
                               const std::map<Digest, std::string>& cubins) {
  std::string bytes(kMagic);
  put(bytes, kFormat);
  put_counted(bytes, release);
  put(bytes, static_cast<std::uint32_t>(cubins.size()));
  for (const auto& [key, cubin] : cubins) {
    put(bytes, key);
    put(bytes, checksum_of(key, cubin));
    put_counted(bytes, cubin);
  }
  return bytes;
}

Archive::Archive(std::string bytes) : bytes_(std::move(bytes)) {
  if (!bytes_.starts_with(kMagic)) throw BackendError("it is not a file of foveal kernels");
  Reader reader{bytes_};
  reader.take(kMagic.size());
  if (const auto format = reader.get<std::uint32_t>(); format != kFormat) {
    throw BackendError("it is in format " + std::to_string(format) + ", and this foveal reads " +
                       std::to_string(kFormat));
  }
  release_ = reader.get_counted();
  for (auto left = reader.get<std::uint32_t>(); left > 0; --left) {
    const auto key = reader.get<Digest>();
    const auto checksum = reader.get<Digest>();
    const std::string_view cubin = reader.get_counted();
    records_[key] = {checksum, static_cast<std::size_t>(cubin.data() - bytes_.data()),
                     cubin.size()};
  }
  if (!reader.rest.empty()) throw BackendError("it has bytes after its last kernel");
}

std::optional<std::string> Archive::find(const Digest& key) const {
  const auto found = records_.find(key);
  if (found == records_.end()) return std::nullopt;
  std::string cubin = bytes_.substr(found->second.offset, found->second.size);
  if (checksum_of(key, cubin) != found->second.checksum) {
    throw BackendError("a kernel in it is damaged");
  }
  return cubin;
}

}  // namespace foveal::cuda
