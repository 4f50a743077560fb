#include "parts.h"

namespace foveal::python {

void bind_cache(nanobind::module_& /*module*/) {}

}  // namespace foveal::python
