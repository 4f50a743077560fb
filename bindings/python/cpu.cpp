#include "foveal/internal/cpu.h"

#include "gil.h"
#include "parts.h"

namespace foveal::python {

void bind_cpu(nanobind::module_& module) {
  module.def("cpu_peak_gflops", [] {
    const Unlocked unlocked;
    return internal::measure_cpu_peak_gflops();
  });
}

}  // namespace foveal::python
