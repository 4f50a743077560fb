// The cuts that are worth weighing under each schedule, for one build of a kernel.
#pragma once

#include <optional>
#include <vector>

#include "schedule/predict.h"

namespace foveal::planner {

struct TimedCut : Cut {
  double predicted_us = 0;
};

class Scheduler {
 public:
  /// `resident` workers fit on the device at once.
  Scheduler(const Workload& work, const DeviceModel& device, const ItemCosts& costs, int resident,
            bool can_deal_on_demand)
      : work_(work),
        device_(device),
        costs_(costs),
        resident_(resident),
        can_deal_on_demand_(can_deal_on_demand) {}

  /// Each tile in up to `splits` parts: data-parallel if that is 1. Nothing if the parts are too
  /// many to number.
  [[nodiscard]] std::optional<TimedCut> listed(int splits) const;
  /// The best few counts of parts, of those whose workspace the device's size bounds.
  [[nodiscard]] std::vector<TimedCut> split_k() const;
  /// The best way to share all the tiles, the last partial wave, and that and one full wave.
  [[nodiscard]] std::vector<TimedCut> stream_k() const;

 private:
  [[nodiscard]] TimedCut shared(int tiles) const;
  [[nodiscard]] TimedCut timed(const portable::Partition& partition) const;
  /// In steps.
  [[nodiscard]] int tile_cost() const;
  /// The count of parts at which one more would cost more to merge than it saves.
  [[nodiscard]] int most_useful_parts() const;

  const Workload& work_;
  const DeviceModel& device_;
  ItemCosts costs_;
  int resident_;
  bool can_deal_on_demand_;
};

}  // namespace foveal::planner
