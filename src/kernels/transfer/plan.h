// Cuts a transfer or a merge into teams of lanes, from its shapes and alignments.
#pragma once

#include <vector>

#include "foveal/plan.h"
#include "ops/merge/problem.h"
#include "ops/transfer/lanes.h"

namespace foveal::planner {

struct TransferLanes {
  portable::TransferConfig config;
  portable::TransferGrid grid;
};

TransferLanes transfer_lanes(const portable::Transfer& transfer, const DeviceModel& device);

/// The builds that rotate tokens of `dtype`, append them to a cache of `stored`, and move or copy
/// them there: if rows are contiguous and aligned, heads and their rotated parts have a multiple of
/// 16 channels, a table is of `dtype` or float32, and no heads share a token's own scale.
std::vector<portable::TransferConfig> common_transfer_configs(portable::Scalar dtype,
                                                              portable::Scalar stored);

struct MergeLanes {
  portable::MergeConfig config;
  portable::MergeParams params;
};

/// On a CPU a row has one lane, and under SYCL a sub-group.
MergeLanes merge_lanes(const portable::Merge& merge, const DeviceModel& device);

}  // namespace foveal::planner
