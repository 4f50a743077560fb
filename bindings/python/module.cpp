// foveal._core: the extension behind the Python API.
#include "foveal/error.h"
#include "foveal/internal/limits.h"
#include "parts.h"

namespace foveal::python {

void raise_in_python(const std::exception_ptr& thrown) noexcept {
  try {
    std::rethrow_exception(thrown);
  } catch (nanobind::python_error& error) {
    error.restore();
  } catch (const InvalidType& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const InvalidArgument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const OutOfMemory& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
}

}  // namespace foveal::python

NB_MODULE(_core, module) {
  using namespace foveal::python;
  nanobind::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const foveal::Error&) {
      raise_in_python(thrown);
    }
  });
  // An array type that is remembered, here or by a framework, keeps its module's globals alive to
  // the end, and with them any plan. That is no fault of the user's.
  nanobind::set_leak_warnings(false);
  module.attr("__version__") = FOVEAL_VERSION;
  module.attr("MAX_HEAD_DIM") = foveal::internal::kMaxHeadDim;
  module.attr("MAX_VALUE_DIM") = foveal::internal::kMaxValueDim;
  bind_reports(module);
  bind_operations(module);
  bind_backward(module);
  bind_cache(module);
  bind_cpu(module);
  bind_functions(module);
  bind_layout(module);
  bind_runtime(module);
}
