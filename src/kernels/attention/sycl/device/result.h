// A tile's way out: straight to the result, or by the workspace if it is one of several parts.
#pragma once

#include "kernels/attention/sycl/device/rows.h"
#include "ops/attention/score.h"
#include "ops/attention/softmax_merge.h"
#include "tile/sycl/work.h"

namespace foveal::oneapi {

class AttentionResult {
 public:
  FOVEAL_INLINE AttentionResult(const Group& group, const AttentionRows& rows, const WorkItem& item)
      : group_(group), rows_(rows), item_(item), p_(rows.params.problem) {}

  template <class Values>
  FOVEAL_INLINE void write(Values& values, SyclRowNote* notes, float* buffer) const {
    const bool whole = item_.parts == 1;
    if (const i32 row = group_.item(); row < rows_.count()) {
      const SoftmaxPart keys{notes[row].maximum, notes[row].sum};
      if (whole) {
        notes[row].factor = close(row, keys);
      } else {
        stored(item_.part, row)[p_.v_dim] = keys.base;
        stored(item_.part, row)[p_.v_dim + 1] = keys.sum;
      }
    }
    values.drain(group_, buffer, rows_.count(), p_.v_dim, [&](i32 row, i32 column, float value) {
      if (whole) return put(row, column, value * notes[row].factor);
      stored(item_.part, row)[column] = value;
    });
    if (!whole && arrives_last(group_, rows_.params.work, item_)) merge();
  }

 private:
  /// A row of a part: its unnormalised values, then its maximum and its sum.
  [[nodiscard]] FOVEAL_INLINE float* stored(i32 part, i32 row) const {
    const i64 slot = item_.slot(part);
    return rows_.params.work.parts + (slot * rows_.params.config.tile.rows + row) * (p_.v_dim + 2);
  }

  [[nodiscard]] FOVEAL_INLINE SoftmaxPart softmax_of(i32 part, i32 row) const {
    return {stored(part, row)[p_.v_dim], stored(part, row)[p_.v_dim + 1]};
  }

  FOVEAL_INLINE void put(i32 row, i32 column, float value) const {
    store(p_.out, rows_.offset(p_.out, row) + column * p_.out.dim, value);
  }

  /// Adds the sink and, if told to, writes the LSE. Returns what normalises the row's values.
  [[nodiscard]] FOVEAL_INLINE float close(i32 row, const SoftmaxPart& keys,
                                          bool writes = true) const {
    const bool sinks = static_cast<bool>(p_.sinks);
    const ClosedRow closed =
        close_row(keys, sinks, sinks ? sink_of(p_, rows_.tile.sequence, rows_.head(row)) : 0);
    if (p_.lse && writes)
      write_element(p_.lse.data, rows_.offset(p_.lse, row), lse_of(closed.whole));
    return closed.factor;
  }

  /// In the order of the parts, whichever came last. A sub-group takes a row at a time.
  FOVEAL_INLINE void merge() const {
    const i32 lane = SubGroup::index();
    for (i32 row = Group::sub_group(); row < rows_.count(); row += group_.sub_groups()) {
      SoftmaxPart keys;
      for (i32 part = 0; part < item_.parts; ++part)
        keys = joined(keys, softmax_of(part, row)).whole;
      const float factor = close(row, keys, /*writes=*/lane == 0);
      for (i32 column = lane; column < p_.v_dim; column += kSubGroupSize) {
        float value = 0;
        for (i32 part = 0; part < item_.parts; ++part) {
          value += stored(part, row)[column] * rebased(softmax_of(part, row).base, keys.base);
        }
        put(row, column, value * factor);
      }
    }
  }

  const Group& group_;
  const AttentionRows& rows_;
  const WorkItem& item_;
  const AttentionProblem& p_;
};

}  // namespace foveal::oneapi
