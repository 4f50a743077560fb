// The built-in device models, with their makers' nominal figures.
#include <algorithm>
#include <array>
#include <cctype>
#include <string>
#include <string_view>
#include <vector>

#include "foveal/plan.h"

namespace foveal {
namespace {

constexpr std::int64_t kKiB = 1024;
constexpr std::int64_t kMiB = 1024 * kKiB;

struct BuiltIn {
  std::string_view name;
  std::string_view alias;  ///< Its architecture, unless another model stands for that.
  DeviceModel model;
};

/// Only the H100's launch_us is measured (the smallest kernel in a graph); the others are guesses.
const std::array<BuiltIn, 12>& built_ins() {
  static const std::array<BuiltIn, 12> models{{
      {"h100",
       "sm90",
       {.name = "NVIDIA H100 SXM",
        .backend = BackendKind::hopper,
        .architecture = 90,
        .compute_units = 132,
        .shared_memory_bytes = 227 * kKiB,
        .registers = 65536,
        .l2_bytes = 50 * kMiB,
        .clock_ghz = 1.83,
        .matrix_tflops = 989,
        .vector_tflops = 67,
        .memory_gbps = 3350,
        .launch_us = 1.1,
        .fitted = true}},
      {"h200",
       "",
       {.name = "NVIDIA H200 SXM",
        .backend = BackendKind::hopper,
        .architecture = 90,
        .compute_units = 132,
        .shared_memory_bytes = 227 * kKiB,
        .registers = 65536,
        .l2_bytes = 50 * kMiB,
        .clock_ghz = 1.83,
        .matrix_tflops = 989,
        .vector_tflops = 67,
        .memory_gbps = 4800,
        .launch_us = 1.1}},
      {"a100",
       "sm80",
       {.name = "NVIDIA A100 SXM 80GB",
        .backend = BackendKind::cuda,
        .architecture = 80,
        .compute_units = 108,
        .shared_memory_bytes = 163 * kKiB,
        .registers = 65536,
        .l2_bytes = 40 * kMiB,
        .clock_ghz = 1.41,
        .matrix_tflops = 312,
        .vector_tflops = 19.5,
        .memory_gbps = 2039,
        .launch_us = 1.5}},
      {"a10",
       "sm86",
       {.name = "NVIDIA A10",
        .backend = BackendKind::cuda,
        .architecture = 86,
        .compute_units = 72,
        .shared_memory_bytes = 99 * kKiB,
        .registers = 65536,
        .l2_bytes = 6 * kMiB,
        .clock_ghz = 1.695,
        .matrix_tflops = 125,
        .vector_tflops = 31.2,
        .memory_gbps = 600,
        .launch_us = 1.5}},
      {"l4",
       "sm89",
       {.name = "NVIDIA L4",
        .backend = BackendKind::cuda,
        .architecture = 89,
        .compute_units = 58,
        .shared_memory_bytes = 99 * kKiB,
        .registers = 65536,
        .l2_bytes = 48 * kMiB,
        .clock_ghz = 2.04,
        .matrix_tflops = 121,
        .vector_tflops = 30.3,
        .memory_gbps = 300,
        .launch_us = 1.5}},
      {"l40s",
       "",
       {.name = "NVIDIA L40S",
        .backend = BackendKind::cuda,
        .architecture = 89,
        .compute_units = 142,
        .shared_memory_bytes = 99 * kKiB,
        .registers = 65536,
        .l2_bytes = 96 * kMiB,
        .clock_ghz = 2.52,
        .matrix_tflops = 362,
        .vector_tflops = 91.6,
        .memory_gbps = 864,
        .launch_us = 1.5}},
      {"rtx4090",
       "",
       {.name = "NVIDIA GeForce RTX 4090",
        .backend = BackendKind::cuda,
        .architecture = 89,
        .compute_units = 128,
        .shared_memory_bytes = 99 * kKiB,
        .registers = 65536,
        .l2_bytes = 72 * kMiB,
        .clock_ghz = 2.52,
        .matrix_tflops = 165,
        .vector_tflops = 82.6,
        .memory_gbps = 1008,
        .launch_us = 1.5}},
      {"b200",
       "sm100",
       {.name = "NVIDIA B200",
        .backend = BackendKind::cuda,
        .architecture = 100,
        .compute_units = 148,
        .shared_memory_bytes = 227 * kKiB,
        .registers = 65536,
        .l2_bytes = 126 * kMiB,
        .clock_ghz = 1.965,
        .matrix_tflops = 2250,
        .vector_tflops = 75,
        .memory_gbps = 8000,
        .launch_us = 1.5}},
      {"rtx5090",
       "sm120",
       {.name = "NVIDIA GeForce RTX 5090",
        .backend = BackendKind::cuda,
        .architecture = 120,
        .compute_units = 170,
        .shared_memory_bytes = 99 * kKiB,
        .registers = 65536,
        .l2_bytes = 96 * kMiB,
        .clock_ghz = 2.41,
        .matrix_tflops = 209,
        .vector_tflops = 105,
        .memory_gbps = 1792,
        .launch_us = 1.5}},
      {"mi300x",
       "gfx942",
       {.name = "AMD Instinct MI300X",
        .backend = BackendKind::hip,
        .architecture = 942,
        .compute_units = 304,
        .shared_memory_bytes = 64 * kKiB,
        .registers = 131072,
        .l2_bytes = 32 * kMiB,
        .clock_ghz = 2.1,
        .matrix_tflops = 1307,
        .vector_tflops = 163,
        .memory_gbps = 5300,
        .launch_us = 2}},
      {"mi355x",
       "gfx950",
       {.name = "AMD Instinct MI355X",
        .backend = BackendKind::hip,
        .architecture = 950,
        .compute_units = 256,
        .shared_memory_bytes = 160 * kKiB,
        .registers = 131072,
        .l2_bytes = 32 * kMiB,
        .clock_ghz = 2.4,
        .matrix_tflops = 2517,
        .vector_tflops = 157,
        .memory_gbps = 8000,
        .launch_us = 2}},
      {"max1550",
       "pvc",
       {.name = "Intel Data Center GPU Max 1550",
        .backend = BackendKind::sycl,
        .compute_units = 128,
        .shared_memory_bytes = 128 * kKiB,
        .registers = 131072,
        .l2_bytes = 408 * kMiB,
        .clock_ghz = 1.6,
        .matrix_tflops = 839,
        .vector_tflops = 52,
        .memory_gbps = 3277,
        .launch_us = 3}},
  }};
  return models;
}

}  // namespace

DeviceModel device_model(std::string_view name) {
  std::string lower(name);
  std::transform(lower.begin(), lower.end(), lower.begin(),
                 [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  std::string known;
  for (const BuiltIn& entry : built_ins()) {
    const bool has_alias = !entry.alias.empty();
    if (lower == entry.name || (has_alias && lower == entry.alias)) return entry.model;
    known += (known.empty() ? "" : ", ") + std::string(entry.name);
    if (has_alias) known += " (" + std::string(entry.alias) + ")";
  }
  throw InvalidArgument("device_model: name is '" + std::string(name) + "'; expected one of " +
                        known);
}

std::vector<std::string> device_model_names() {
  std::vector<std::string> names;
  for (const BuiltIn& entry : built_ins()) names.emplace_back(entry.name);
  return names;
}

}  // namespace foveal
