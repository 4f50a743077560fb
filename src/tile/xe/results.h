// The ways out of the registers: to a result, or to the workspace as one of a tile's parts.
#pragma once

#include "tile/xe/numeric.h"
#include "tile/xe/product.h"

namespace foveal::oneapi::xe {

/// Neighbouring columns of one row.
inline constexpr i32 kRun = 4;
using Run = Vector<float, kRun>;
/// The columns of kRun blocks.
inline constexpr i32 kPanel = kRun * kLanes;

/// Orders what a sub-group's lanes write before what they then read.
FOVEAL_INLINE void meet() { sycl::group_barrier(own_sub_group()); }

/// So many rows and columns of a sub-group's result. They go out through local memory, 8 rows of a
/// panel at a time, so that what becomes of them is compiled once and not for each register.
///
/// visit(row, column, run) has each lane at a run of its own. All lanes make each call, so a run
/// may lie past the last column.
struct Outlet {
  static constexpr i32 kLocalBytes = kBlockRows * kPanel * sizeof(float);

  Local<char> local;
  i32 rows;
  i32 columns;

  /// If kInterleaved, a lane's sums in the blocks of a panel are already a run.
  template <bool kInterleaved, i32 kDown, i32 kAcross, class Visit>
  FOVEAL_INLINE void drain(Sums<kDown, kAcross>& sums, Visit visit) const {
    const i32 lane = own_lane();
    pass_on(visit, [&](i32 first_row, i32 first_column) {
      sums.for_each_block([&](const Block& block, i32 down, i32 across) {
        if (down * kBlockRows != first_row || across / kRun * kPanel != first_column) return;
        const i32 column = kInterleaved ? lane * kRun + across % kRun
                                        : across % kRun * kLanes + XeBlock::column(lane, 0);
        FOVEAL_UNROLL
        for (i32 index = 0; index < XeBlock::kRegisters; ++index) {
          reinterpret_cast<Local<float>>(local)[XeBlock::row(lane, index) * kPanel + column] =
              block[index];
        }
      });
    });
  }

  /// Adds up parts in order. part_at(index) is a Part, and weights_of(index, down) its Block of
  /// factors, one for each row.
  template <class PartAt, class WeightsOf, class Visit>
  FOVEAL_INLINE void merge(i32 parts, PartAt part_at, WeightsOf weights_of, Visit visit) const {
    const i32 lane = own_lane();
    pass_on(visit, [&](i32 first_row, i32 first_column) {
      Run runs[kBlockRows] = {};
      for (i32 index = 0; index < parts; ++index) {
        const Block weights = weights_of(index, first_row / kBlockRows);
        FOVEAL_UNROLL
        for (i32 row = 0; row < kBlockRows; ++row) {
          runs[row] += weights[row] * *part_at(index).run(lesser(first_row + row, rows - 1),
                                                          first_column + lane * kRun);
        }
      }
      FOVEAL_UNROLL
      for (i32 row = 0; row < kBlockRows; ++row) *own_run(row) = runs[row];
    });
  }

 private:
  [[nodiscard]] FOVEAL_INLINE Local<Run> own_run(i32 row) const {
    return reinterpret_cast<Local<Run>>(local) + row * kLanes + own_lane();
  }

  template <class Visit, class Fill>
  FOVEAL_INLINE void pass_on(Visit visit, Fill fill) const {
    FOVEAL_ROLLED
    for (i32 column = 0; column < columns; column += kPanel) {
      FOVEAL_ROLLED
      for (i32 first = 0; first < rows; first += kBlockRows) {
        meet();
        fill(first, column);
        meet();
        FOVEAL_ROLLED
        for (i32 row = first; row < lesser(first + kBlockRows, rows); ++row) {
          visit(row, column + own_lane() * kRun, *own_run(row - first));
        }
      }
    }
  }
};

/// Stores the first `count` of a run, from element `offset` of an array of f16, bf16 or f32.
FOVEAL_INLINE void store_run(const Array& array, i64 offset, i32 count, Run run) {
  const bool wide = array.dtype == Scalar::f32;
  const i32 bytes = wide ? 4 : 2;
  const u64 address = address_of(array, offset, bytes);
  const Vector<u16, kRun> narrowed =
      array.dtype == Scalar::f16 ? narrow<Scalar::f16, kRun>(run) : narrow<Scalar::bf16, kRun>(run);
  if (array.dim == 1 && count >= kRun && (address & (kRun * bytes - 1)) == 0) {
    if (wide) {
      *global_at<Run>(address) = run;
    } else {
      *global_at<Vector<u16, kRun>>(address) = narrowed;
    }
    return;
  }
  FOVEAL_UNROLL
  for (i32 i = 0; i < kRun; ++i) {
    if (i < count && wide) global_at<float>(address)[i * array.dim] = run[i];
    if (i < count && !wide) global_at<u16>(address)[i * array.dim] = narrowed[i];
  }
}

/// One sub-group's sums in the workspace, row by row. The sub-groups of a work-group never meet, so
/// each has its own counters and slots.
template <i32 kColumns>
class Part {
 public:
  FOVEAL_INLINE Part(const SyclWork& work, i32 slot, i32 sub_groups, i32 floats)
      : address_(reinterpret_cast<u64>(work.parts) +
                 (i64{slot} * sub_groups + Group::sub_group()) * floats * sizeof(float)) {}

  [[nodiscard]] FOVEAL_INLINE Global<float> at(i32 row, i32 column) const {
    return global_at<float>(address_) + (row * kColumns + column);
  }
  [[nodiscard]] FOVEAL_INLINE Global<Run> run(i32 row, i32 column) const {
    return reinterpret_cast<Global<Run>>(at(row, column));
  }

 private:
  u64 address_;
};

/// Whether the sub-group, having stored its part, is the last to do so. It then sees all the parts.
FOVEAL_INLINE bool arrives_last(const SyclWork& work, const WorkItem& item, i32 sub_groups) {
  using Atomic = sycl::atomic_ref<u32, sycl::memory_order::acq_rel, sycl::memory_scope::device,
                                  sycl::access::address_space::global_space>;
  const auto fence = [] {
    sycl::atomic_fence(sycl::memory_order::acq_rel, sycl::memory_scope::device);
  };
  const auto counters = global_at<u32>(reinterpret_cast<u64>(work.counters));
  u32 before = 0;
  fence();
  meet();
  if (own_lane() == 0) {
    before = Atomic(counters[i64{item.counter} * sub_groups + Group::sub_group()]).fetch_add(1);
  }
  const bool last = static_cast<i32>(from_lane(before, 0)) == item.parts - 1;
  fence();
  return last;
}

}  // namespace foveal::oneapi::xe
