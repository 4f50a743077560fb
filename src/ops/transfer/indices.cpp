// Checks the values in a transfer's slots and positions.
#include <algorithm>

#include "ops/transfer/validate.h"

namespace foveal::core {
namespace {

struct Entry {
  const portable::Transfer& transfer;
  std::int32_t batch;
  std::int32_t seq;

  [[nodiscard]] std::int64_t within(const Checks& check, const char* name,
                                    const portable::Indices& indices, std::int64_t low,
                                    std::int64_t high) const {
    const std::int64_t value = indices.at(batch, seq);
    if (value < low || value > high) {
      check.fail(name, "[", transfer.batch > 1 ? join(batch, ", ") : "", seq, "] is ", value,
                 "; expected ", low, " to ", high);
    }
    return value;
  }

  void position(const Checks& check, const char* name, const portable::Indices& positions) const {
    if (!positions) return;
    static_cast<void>(within(check, name, positions, transfer.rotation.first_position,
                             transfer.rotation.last_position));
  }
};

}  // namespace

void check_indices(const Checks& check, const portable::Transfer& t) {
  std::vector<std::int64_t> slots;
  for (std::int32_t index = 0; index < t.tokens(); ++index) {
    const Entry entry{t, index / t.seq, index % t.seq};
    if (t.to_slots) {
      const std::int64_t slot = entry.within(check, "slots", t.to_slots, -1, t.slots - 1);
      if (slot != -1) slots.push_back(slot);
      if (slot == -1 && t.queries.heads == 0) continue;
    }
    entry.position(check, "old_positions", t.old_positions);
    entry.position(check, t.old_positions ? "new_positions" : "positions", t.new_positions);
  }
  std::ranges::sort(slots);
  if (const auto twice = std::ranges::adjacent_find(slots); twice != slots.end()) {
    check.fail("slots holds ", *twice, " twice; expected each slot once");
  }
}

}  // namespace foveal::core
