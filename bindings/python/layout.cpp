#include "parts.h"

namespace foveal::python {

void bind_layout(nanobind::module_& /*module*/) {}

}  // namespace foveal::python
