// The host's side of the decode kernel.
#pragma once

#include "kernels/attention/decode/config.h"
#include "kernels/registry.h"

namespace foveal::planner {

extern const AttentionKernel kDecode;

cuda::KernelSource source_of(const portable::DecodeConfig& config);

void add_launches(const portable::DecodeConfig& config, const portable::AttentionProblem& problem,
                  const AttentionChoice& choice, Plan<portable::AttentionProblem>& plan);

}  // namespace foveal::planner
