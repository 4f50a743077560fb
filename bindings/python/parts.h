// The parts of the extension module. Each adds its own functions and classes.
#pragma once

#include <nanobind/nanobind.h>

namespace foveal::python {

void bind_cache(nanobind::module_& module);
void bind_layout(nanobind::module_& module);
void bind_runtime(nanobind::module_& module);

}  // namespace foveal::python
