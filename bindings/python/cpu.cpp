#include "foveal/internal/cpu.h"

#include "parts.h"

namespace foveal::python {

void bind_cpu(nanobind::module_& module) {
  module.def(
      "cpu_peak_gflops", [] { return internal::measure_cpu_peak_gflops(); },
      nanobind::call_guard<nanobind::gil_scoped_release>());
}

}  // namespace foveal::python
