// Cuts a transfer or a merge into teams of lanes, from its shapes and alignments.
#pragma once

#include <cstdint>

#include "foveal/plan.h"
#include "portable/cache/merge.h"
#include "portable/cache/transfer_lanes.h"

namespace foveal::planner {

struct TransferLanes {
  portable::TransferConfig config;
  portable::TransferGrid grid;
};

TransferLanes transfer_lanes(const portable::Transfer& transfer, const DeviceModel& device);

struct MergeLanes {
  portable::MergeConfig config;
  portable::MergeParams params;
};

/// A row gets up to `max_lanes` lanes, a power of two.
MergeLanes merge_lanes(const portable::Merge& merge, int max_lanes);

}  // namespace foveal::planner
