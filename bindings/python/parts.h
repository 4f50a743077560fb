// The parts of the extension module. Each adds its own functions and classes.
#pragma once

#include <nanobind/nanobind.h>

#include <exception>

namespace foveal::python {

void bind_backward(nanobind::module_& module);
void bind_cache(nanobind::module_& module);
void bind_cpu(nanobind::module_& module);
void bind_functions(nanobind::module_& module);
void bind_layout(nanobind::module_& module);
void bind_operations(nanobind::module_& module);
void bind_reports(nanobind::module_& module);
void bind_runtime(nanobind::module_& module);

/// Sets the Python exception that stands for a C++ one.
void raise_in_python(const std::exception_ptr& thrown) noexcept;

}  // namespace foveal::python
