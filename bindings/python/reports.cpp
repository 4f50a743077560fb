// Device models and plan reports as Python objects.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "foveal/costs.h"
#include "foveal/plan.h"
#include "parts.h"
#include "values.h"

namespace foveal::python {
namespace {

void bind_device_model(nb::module_& module) {
  nb::class_<DeviceModel>(module, "DeviceModel", "What the planner knows of a device.")
      .def_rw("name", &DeviceModel::name)
      .def_prop_ro("backend", [](const DeviceModel& self) { return to_string(self.backend); })
      .def_rw("architecture", &DeviceModel::architecture)
      .def_rw("compute_units", &DeviceModel::compute_units)
      .def_rw("shared_memory_bytes", &DeviceModel::shared_memory_bytes)
      .def_rw("registers", &DeviceModel::registers)
      .def_rw("l2_bytes", &DeviceModel::l2_bytes)
      .def_rw("clock_ghz", &DeviceModel::clock_ghz)
      .def_rw("matrix_tflops", &DeviceModel::matrix_tflops)
      .def_rw("vector_tflops", &DeviceModel::vector_tflops)
      .def_rw("memory_gbps", &DeviceModel::memory_gbps)
      .def_rw("launch_us", &DeviceModel::launch_us)
      .def_rw("fitted", &DeviceModel::fitted)
      .def_prop_ro("costs", costs_of, "The constants of the GPU kernels' cost models, by name.")
      .def("with_costs", with_costs, nb::arg("constants"),
           "A copy with these constants, and the built-in values of all others.")
      .def("costs_file", costs_file, "The text of a file for FOVEAL_COSTS.")
      .def("__repr__", [](const DeviceModel& self) { return "<DeviceModel " + self.name + ">"; });

  module.def(
      "device_model",
      [](nb::handle device) {
        const nb::str name(device);
        const std::string_view text = text_of(name);
        for (const std::string_view kind : {"cpu", "cuda", "hip", "sycl", "xpu"}) {
          if (text.starts_with(kind)) {
            return device_model(Argument{"device_model", "device", device}.device());
          }
        }
        return device_model(text);
      },
      nb::arg("device").none(),
      "The model of a device in this machine ('cpu', 'cuda:0'), or a built-in one ('h100').");
  module.def("device_model_names", device_model_names, "The names of the built-in device models.");
}

}  // namespace

void bind_reports(nb::module_& module) {
  bind_device_model(module);

  nb::class_<Candidate>(module, "Candidate", "One way to run a call, with its predicted time.")
      .def_ro("kernel", &Candidate::kernel)
      .def_ro("variant", &Candidate::variant)
      .def_prop_ro(
          "tile",
          [](const Candidate& self) { return std::pair(self.tile.rows, self.tile.columns); })
      .def_ro("stages", &Candidate::stages)
      .def_prop_ro("schedule", [](const Candidate& self) { return to_string(self.schedule); })
      .def_ro("splits", &Candidate::splits)
      .def_ro("workers", &Candidate::workers)
      .def_ro("capacity", &Candidate::capacity)
      .def_ro("tiles", &Candidate::tiles)
      .def_ro("shared_tiles", &Candidate::shared_tiles)
      .def_ro("predicted_us", &Candidate::predicted_us)
      .def("__repr__", [](const Candidate& self) {
        return nb::str("<Candidate {} {}x{} {} {:.1f} us>")
            .format(self.kernel, self.tile.rows, self.tile.columns, to_string(self.schedule),
                    self.predicted_us);
      });

  nb::class_<WorkSpan>(module, "WorkSpan", "One stretch of one worker's predicted time.")
      .def_ro("worker", &WorkSpan::worker)
      .def_ro("tile", &WorkSpan::tile)
      .def_ro("partial", &WorkSpan::partial)
      .def_ro("begin_us", &WorkSpan::begin_us)
      .def_ro("end_us", &WorkSpan::end_us);

  nb::class_<PlanReport>(module, "PlanReport", "What the planner weighed, and what it chose.")
      .def_ro("device", &PlanReport::device)
      .def_ro("candidates", &PlanReport::candidates)
      .def_ro("chosen", &PlanReport::chosen)
      .def_ro("reason", &PlanReport::reason)
      .def_ro("copies", &PlanReport::copies)
      .def_ro("workspace_bytes", &PlanReport::workspace_bytes)
      .def_ro("timeline", &PlanReport::timeline)
      .def("__str__", [](const PlanReport& self) { return to_string(self); });
}

}  // namespace foveal::python
