#include "runtime/cpu/device.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>
#include <string_view>

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#endif

#include "runtime/cpu/parallel.h"

namespace foveal::cpu {
namespace {

using portable::InstructionSet;

struct InstructionSetFacts {
  std::string_view name;
  int registers;       ///< 32-bit lanes in all vector registers.
  int f32_per_cycle;   ///< Operations of one core: two FMA units.
  int bf16_per_cycle;  ///< The same with bf16 operands.
};

constexpr std::array<InstructionSetFacts, 5> kFacts{{{"portable", 64, 8, 8},
                                                     {"avx2", 128, 32, 32},
                                                     {"avx512", 512, 64, 64},
                                                     {"avx512_bf16", 512, 64, 128},
                                                     {"amx", 512, 64, 1024}}};

// The planner compares candidates with each other, so typical values serve for these.
constexpr double kClockGhz = 2.5;
constexpr double kCoreMemoryGbps = 12;
constexpr double kSocketMemoryGbps = 200;
constexpr double kForkJoinUs = 3;

InstructionSet requested_limit() {
  const char* text = std::getenv("FOVEAL_CPU_ISA");
  if (text == nullptr || *text == '\0') return InstructionSet::amx;
  for (std::size_t index = 0; index < kFacts.size(); ++index) {
    if (kFacts[index].name == text) return static_cast<InstructionSet>(index);
  }
  throw InvalidArgument("FOVEAL_CPU_ISA is '" + std::string(text) +
                        "'; expected portable, avx2, avx512, avx512_bf16 or amx");
}

#ifdef __x86_64__

struct CpuId {
  explicit CpuId(unsigned leaf) { __get_cpuid_count(leaf, 0, &eax, &ebx, &ecx, &edx); }
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

/// Linux hands out the tile registers only to a process that asks.
bool acquire_amx() {
  constexpr unsigned kBf16AndTile = 1U << 22U | 1U << 24U;
  if ((CpuId(7).edx & kBf16AndTile) != kBf16AndTile) return false;
#ifdef __linux__
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

InstructionSet widest_supported(InstructionSet limit) {
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
      (CpuId(1).ecx & bit_F16C) == 0) {
    return InstructionSet::portable;
  }
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl")) {
    return InstructionSet::avx2;
  }
  if (!__builtin_cpu_supports("avx512bf16")) return InstructionSet::avx512;
  if (limit != InstructionSet::amx) return InstructionSet::avx512_bf16;
  if (acquire_amx()) return InstructionSet::amx;
  // On a Xeon the bf16 dot product took 1.5 times as long as widening to float32.
  return __builtin_cpu_is("intel") ? InstructionSet::avx512 : InstructionSet::avx512_bf16;
}

std::string processor_name() {
  std::string name;
  for (unsigned leaf = 0x80000002U; leaf <= 0x80000004U; ++leaf) {
    const CpuId part(leaf);
    name.append(reinterpret_cast<const char*>(&part), sizeof(part));
  }
  name.resize(std::min(name.find('\0'), name.size()));
  name.erase(name.find_last_not_of(' ') + 1);
  name.erase(0, name.find_first_not_of(' '));
  return name.empty() ? "CPU" : name;
}

#else

InstructionSet widest_supported(InstructionSet /*limit*/) { return InstructionSet::portable; }
std::string processor_name() { return "CPU"; }

#endif

std::int64_t core_l2_bytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  if (const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) return bytes;
#endif
  return std::int64_t{512} << 10U;
}

}  // namespace

InstructionSet instruction_set() {
  static const InstructionSet widest = [] {
    const InstructionSet limit = requested_limit();
    return std::min(limit, widest_supported(limit));
  }();
  return widest;
}

const Kernels& kernels() {
#ifdef __x86_64__
  if (instruction_set() >= InstructionSet::avx512) return kAvx512Kernels;
  if (instruction_set() == InstructionSet::avx2) return kAvx2Kernels;
#endif
  return kPortableKernels;
}

const PanelKernels& bf16_panel_kernels() {
#ifdef __x86_64__
  if (instruction_set() == InstructionSet::amx) return kAmxPanels;
  if (instruction_set() == InstructionSet::avx512_bf16) return kAvx512Bf16Panels;
#endif
  throw BackendError("cpu: the plan needs bf16 products, which this processor lacks");
}

DeviceModel query_device_model() {
  const auto architecture = static_cast<std::int32_t>(instruction_set());
  const InstructionSetFacts& facts = kFacts.at(architecture);
  const int cores = processor_count();
  return {.name = processor_name() + " (" + std::string(facts.name) + ")",
          .backend = BackendKind::cpu,
          .architecture = architecture,
          .compute_units = cores,
          .shared_memory_bytes = core_l2_bytes(),
          .registers = facts.registers,
          .l2_bytes = cores * core_l2_bytes(),
          .clock_ghz = kClockGhz,
          .matrix_tflops = cores * facts.bf16_per_cycle * kClockGhz / 1000,
          .vector_tflops = cores * facts.f32_per_cycle * kClockGhz / 1000,
          .memory_gbps = std::min(cores * kCoreMemoryGbps, kSocketMemoryGbps),
          .launch_us = kForkJoinUs};
}

}  // namespace foveal::cpu
