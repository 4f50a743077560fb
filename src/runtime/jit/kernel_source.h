// A build: an embedded kernel, a config and optional source, as the text that is compiled.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>

namespace foveal::cuda {

/// `text` may include any embedded header, named as from src/.
struct KernelSource {
  std::string name;  ///< Of its extern "C" entry.
  std::string text;

  friend bool operator==(const KernelSource&, const KernelSource&) = default;
};

/// Types and functions are named as from inside namespace foveal.
struct KernelEntry {
  std::string_view name;  ///< What a profiler shows.
  std::string_view header;
  std::string_view function;  ///< template <Config> void function(const Params&)
  std::string_view config_type;
  std::string_view params_type;
  int threads = 0;
  /// With `threads`, the launch bounds: they cap the registers. HIP takes it as waves for each
  /// SIMD.
  int blocks_per_unit = 1;
  /// Code that no header holds, such as a caller's own score function. It goes before the header.
  std::string_view source;
};

KernelSource kernel_source(const KernelEntry& entry, std::span<const std::byte> config,
                           std::size_t params_bytes);

/// The config goes over by its bytes, so that no field can be forgotten.
template <class Params, class Config>
KernelSource kernel_source(const KernelEntry& entry, const Config& config) {
  static_assert(
      std::has_unique_object_representations_v<Config>,
      "a config has no padding and no floats: use i32 and enum fields, or bools in fours");
  return kernel_source(entry, std::as_bytes(std::span(&config, 1)), sizeof(Params));
}

}  // namespace foveal::cuda
