// Hands a validated transfer to its device's kernel.
#pragma once

#include "foveal/context.h"
#include "ops/transfer/validate.h"

namespace foveal::api {

/// One launch, unless the layers' offsets do not fit one. The index arrays are not checked.
void launch(const core::CheckedTransfer& checked, const Context& context);

}  // namespace foveal::api
