#include "parts.h"

namespace foveal::python {

void bind_runtime(nanobind::module_& /*module*/) {}

}  // namespace foveal::python
