// The one place that lists the back ends.
#pragma once

#include "plan/backend.h"

namespace foveal::api {

const planner::Backend& backend_for(DeviceKind kind);

/// Also checks that the device is present.
const planner::Backend& backend_for(Device device);

/// Whether a call's index arrays are checked: always on the CPU, elsewhere under FOVEAL_CHECK=1.
bool checks_indices(Device device);

/// A copy of a checked view in host memory, with the same strides. It waits for `stream`.
class HostCopy {
 public:
  HostCopy(const TensorView& view, void* stream);
  [[nodiscard]] const void* data() const { return bytes_.data() + origin_; }

 private:
  std::vector<std::byte> bytes_;
  std::int64_t origin_ = 0;
};

}  // namespace foveal::api
