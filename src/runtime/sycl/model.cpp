#include "runtime/sycl/model.h"

#include <algorithm>

#include "base/text.h"

namespace foveal::oneapi {
namespace {

/// What SYCL does not report, for one core.
struct Core {
  int operations_per_clock;
  int bytes_per_clock;
  int work_items;
  double launch_us;
};

/// Nominal: an Xe core of a Max 1550, and a core with AVX2 that runs one work-group at a time.
constexpr Core kGpuCore{256, 16, 1024, 3};
constexpr Core kCpuCore{32, 4, portable::kSyclMaxItems, 20};
constexpr int kMatrixGain = 16;
constexpr int kItemRegisters = 128;
/// For a runtime that reports no clock.
constexpr int kUsualClockMhz = 2000;

}  // namespace

DeviceModel model_of(const DeviceFacts& facts, const MultiplyTile& multiply) {
  const Core& core = facts.is_gpu ? kGpuCore : kCpuCore;
  const double clock_ghz = (facts.clock_mhz > 0 ? facts.clock_mhz : kUsualClockMhz) / 1e3;
  const double tflops = facts.cores * clock_ghz * core.operations_per_clock / 1e3;
  DeviceModel model{.name = facts.name.substr(0, facts.name.find_last_not_of(' ') + 1),
                    .compute_units = facts.cores,
                    .shared_memory_bytes = facts.local_bytes,
                    .registers = core.work_items * kItemRegisters,
                    .l2_bytes = std::max(facts.cache_bytes, facts.local_bytes),
                    .clock_ghz = clock_ghz,
                    .matrix_tflops = tflops,
                    .vector_tflops = tflops,
                    .memory_gbps = facts.cores * clock_ghz * core.bytes_per_clock,
                    .launch_us = core.launch_us};
  if (!facts.lacks.empty()) {
    model.name += core::join(" (without ", facts.lacks, ")");
    return model;
  }
  model.backend = BackendKind::sycl;
  if (!facts.has_dpas) return model;
  if (const std::string fault = fault_of_dpas(multiply); !fault.empty()) {
    model.name += core::join(" (DPAS failed its self-check: ", fault, ")");
  } else {
    model.matrix_tflops *= kMatrixGain;
  }
  return model;
}

}  // namespace foveal::oneapi
