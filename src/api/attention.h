// What attention's forward and backward calls share.
#pragma once

#include "foveal/attention.h"
#include "ops/attention/problem.h"

namespace foveal::api {

/// Throws for a bad index, if the device's are checked before a call.
void check_indices(const portable::AttentionProblem& given, const AttentionOptions& options,
                   Device device, void* stream);

}  // namespace foveal::api
