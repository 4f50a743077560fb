// Python's functions, as the library's.
#pragma once

#include "arrays.h"
#include "foveal/function.h"

namespace foveal::python {

/// From None, a score_mod or mask_mod, or what foveal._tracer made of one.
Function read_function(Call& call, const Argument& argument);

}  // namespace foveal::python
