// A work-group's tile of float32 sums, in registers.
#pragma once

#include "tile/sycl/product.h"

namespace foveal::oneapi {

/// Puts each sub-group's block in its place in a panel in local memory.
template <i32 kRows>
FOVEAL_INLINE void set_down(const Column<kRows>& column, float* panel) {
  const auto block =
      LocalMatrix{panel, kSyclPanel}.from(Group::first_row(kRows), Group::first_column());
#pragma unroll
  for (i32 row = 0; row < kRows; ++row) block(row, SubGroup::index()) = column.rows[row];
}

template <SyclSums kShape>
class Sums {
 public:
  static constexpr i32 kRows = kShape.rows;

  /// Sets one panel to itself times factor_of(row), plus `added`.
  template <class FactorOf>
  FOVEAL_INLINE void update(i32 panel, FactorOf factor_of, const Column<kRows>& added) {
    with_panel(panel, [&](Column<kRows>& own) {
#pragma unroll
      for (i32 row = 0; row < kRows; ++row) {
        own.rows[row] = own.rows[row] * factor_of(Group::first_row(kRows) + row) + added.rows[row];
      }
    });
  }

  FOVEAL_INLINE void add(i32 panel, const Column<kRows>& added) {
    update(
        panel, [](i32) { return 1.0F; }, added);
  }

  /// Calls visit(row, column, sum) for so many rows and columns. They pass through `buffer`, a
  /// panel in local memory, so that `visit` is compiled once and not for each register.
  template <class Visit>
  FOVEAL_INLINE void drain(const Group& group, float* buffer, i32 rows, i32 columns, Visit visit) {
    for (i32 panel = 0; panel * kSyclPanel < columns; ++panel) {
      with_panel(panel, [&](const Column<kRows>& own) { set_down(own, buffer); });
      group.meet();
      for (i32 place = group.item(); place < rows * kSyclPanel; place += group.items()) {
        const i32 column = panel * kSyclPanel + place % kSyclPanel;
        if (column < columns) visit(place / kSyclPanel, column, buffer[place]);
      }
      group.meet();
    }
  }

 private:
  /// Indexing by a run-time value would move the sums to memory.
  template <class Use>
  FOVEAL_INLINE void with_panel(i32 panel, Use use) {
#pragma unroll
    for (i32 index = 0; index < kShape.panels; ++index) {
      if (index == panel) use(panels_[index]);
    }
  }

  Column<kRows> panels_[kShape.panels];
};

}  // namespace foveal::oneapi
