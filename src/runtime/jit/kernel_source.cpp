#include "runtime/jit/kernel_source.h"

#include "base/text.h"

namespace foveal::cuda {

KernelSource kernel_source(const KernelEntry& entry, std::span<const std::byte> config,
                           std::size_t params_bytes) {
  std::string bytes;
  for (const std::byte byte : config) bytes += std::to_string(static_cast<int>(byte)) + ',';
  // clang-format off
  return {std::string(entry.name), core::join(
      entry.source, "\n"
      "#include \"", entry.header, "\"\n"
      "namespace foveal {\n"
      "struct ConfigBytes { unsigned char bytes[", config.size(), "]; };\n"
      "constexpr auto kEntryConfig =\n"
      "    __builtin_bit_cast(", entry.config_type, ", ConfigBytes{{", bytes, "}});\n"
      "static_assert(sizeof(", entry.params_type, ") == ", params_bytes, ");\n"
      "extern \"C\" __global__ void __launch_bounds__(", entry.threads, ", ", entry.blocks_per_unit, ")\n",
      entry.name, "(const __grid_constant__ ", entry.params_type, " params) {\n"
      "#ifdef __HIP__\n"
      "  ", entry.function, "<kEntryConfig>(hip::in_place(params));\n"
      "#else\n"
      "  ", entry.function, "<kEntryConfig>(params);\n"
      "#endif\n"
      "}\n"
      "}\n")};
  // clang-format on
}

}  // namespace foveal::cuda
