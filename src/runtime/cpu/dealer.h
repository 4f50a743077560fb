// Hands pieces of work to threads as they ask.
#pragma once

#include <atomic>
#include <cstdint>

#include "base/integers.h"

namespace foveal::cpu {

/// Pieces go out whole while there are plenty, and then in ever fewer of their slices, so that
/// cores of unequal speed finish together. Where a piece is cut does not depend on who asks, or
/// when.
class alignas(64) TaperedDealer {
 public:
  TaperedDealer(int pieces, int slices_each, int workers)
      : total_(std::int64_t{pieces} * slices_each), slices_each_(slices_each), workers_(workers) {}

  /// The next piece and which slices of it; at the end, the count of pieces.
  int take(portable::Range& slices) {
    std::int64_t first = next_.load(std::memory_order_relaxed);
    while (first < total_) {
      const int begin = static_cast<int>(first % slices_each_);
      const int count = portion(total_ - first, slices_each_ - begin);
      if (next_.compare_exchange_weak(first, first + count, std::memory_order_relaxed)) {
        slices = {begin, begin + count};
        break;
      }
    }
    return static_cast<int>(first / slices_each_);
  }

 private:
  /// At most a fair share of what is left, with the rest of a piece cut evenly. Each portion packs
  /// its operands again, and on a Xeon smaller ones lost more by that than they gained.
  [[nodiscard]] int portion(std::int64_t left, std::int64_t left_in_unit) const {
    using portable::ceil_div;
    const std::int64_t most = ceil_div(left, workers_);
    return static_cast<int>(ceil_div(left_in_unit, ceil_div(left_in_unit, most)));
  }

  std::atomic<std::int64_t> next_ = 0;
  std::int64_t total_;
  int slices_each_;
  std::int64_t workers_;
};

}  // namespace foveal::cpu
