// The host's side of the decode kernel.
#pragma once

#include "kernels/attention/decode/config.h"
#include "kernels/registry.h"

namespace foveal::planner {

extern const AttentionKernel kDecode;

/// Beyond this a prefill kernel, which reads a key once for many more rows, is faster.
inline constexpr int kMostDecodeQueries = 32;

/// Kernel::list, for the builds that do or do not start after a shared prefix.
void list_decode(const portable::AttentionProblem& problem, const DeviceModel& device,
                 bool prefixed, std::vector<cuda::KernelSource>& builds);

cuda::KernelSource source_of(const portable::DecodeConfig& config,
                             const portable::Functions& functions);

void add_launches(const portable::DecodeConfig& config, const portable::AttentionProblem& problem,
                  const AttentionChoice& choice, Plan<portable::AttentionProblem>& plan);

}  // namespace foveal::planner
