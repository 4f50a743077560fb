#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>

#include "foveal/internal/cpu.h"
#include "runtime/cpu/device.h"
#include "runtime/cpu/parallel.h"

namespace foveal::internal {

double measure_cpu_peak_gflops(const Context& context) {
  using Clock = std::chrono::steady_clock;
  // About as long as a prefill call, so that the clock has settled as it would there.
  constexpr std::chrono::milliseconds kBurst{10};
  constexpr int kRounds = 1 << 14;

  const cpu::Kernels& kernels = cpu::kernels();
  std::array<double, 5> rates{};
  for (double& rate : rates) {
    std::atomic<cpu::i64> operations = 0;
    const Clock::time_point begin = Clock::now();
    cpu::parallel_for(context, cpu::thread_count(context), [&](int /*thread*/) {
      do {
        operations += kernels.spin(kRounds);
      } while (Clock::now() - begin < kBurst);
    });
    rate = static_cast<double>(operations) /
           std::chrono::duration<double, std::nano>(Clock::now() - begin).count();
  }
  std::ranges::sort(rates);
  return rates[rates.size() / 2];
}

}  // namespace foveal::internal
