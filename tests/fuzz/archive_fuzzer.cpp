// libFuzzer's target for the one parser of cache entries and bundles.
#include <cstdlib>
#include <cstring>

#include "foveal/error.h"
#include "runtime/jit/archive.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using foveal::cuda::Archive;
  using foveal::cuda::Digest;
  const std::string bytes(reinterpret_cast<const char*>(data), size);

  const Digest own_key{1};
  if (Archive(Archive::serialize(bytes, {{own_key, bytes}})).find(own_key) != bytes) std::abort();

  try {
    const Archive archive(bytes);
    // Every key that it holds is somewhere in the input.
    for (std::size_t at = 0; at + sizeof(Digest) <= size; ++at) {
      Digest key;
      std::memcpy(key.data(), data + at, key.size());
      const auto cubin = archive.find(key);
      if (cubin && bytes.find(*cubin) == std::string::npos) std::abort();
    }
  } catch (const foveal::BackendError&) {
  }
  return 0;
}
