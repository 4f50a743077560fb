// foveal._core: the extension behind the Python API.
#include <exception>

#include "foveal/error.h"
#include "parts.h"

namespace {

void translate_exception(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const foveal::InvalidType& error) {
    PyErr_SetString(PyExc_TypeError, error.what());
  } catch (const foveal::InvalidArgument& error) {
    PyErr_SetString(PyExc_ValueError, error.what());
  } catch (const foveal::OutOfMemory& error) {
    PyErr_SetString(PyExc_MemoryError, error.what());
  }
}

}  // namespace

NB_MODULE(_core, module) {
  using namespace foveal::python;
  nanobind::register_exception_translator(translate_exception);
  module.attr("__version__") = FOVEAL_VERSION;
  bind_cache(module);
  bind_layout(module);
  bind_runtime(module);
}
