// A sub-group's way out: straight to the result, or by the workspace if it has one of several
// parts.
#pragma once

#include "kernels/attention/xe/device/rows.h"
#include "ops/attention/softmax_merge.h"

namespace foveal::oneapi::xe {

template <XeAttentionBuild kBuild>
class AttentionResult {
 public:
  /// `unit` is what a score of 1 is worth.
  FOVEAL_INLINE AttentionResult(const XeAttentionParams& params, const OwnRows& rows,
                                const WorkItem& item, float unit)
      : params_(params), p_(params.problem), rows_(rows), item_(item), unit_(unit) {}

  /// `own` is this lane's row's softmax. The values are `gain` times too large.
  template <bool kInterleaved, class Values>
  FOVEAL_INLINE void write(Values& values, float gain, const SoftmaxPart& own,
                           Local<char> local) const {
    const Outlet outlet{local, rows_.count, p_.v_dim};
    const bool whole = item_.parts == 1;
    const float factor = whole ? close(own) : 1;
    outlet.drain<kInterleaved>(values, [&](i32 row, i32 column, Run run) {
      if constexpr (kBuild.quantised()) run *= inverse_of_gain(gain) * widened_unit(kBuild.stored);
      if (whole) return put(row, column, run, factor);
      *part(item_.part).run(row, column) = run;
    });
    if (whole) return;
    *softmax_in(item_.part) = {own.base, own.sum};
    if (arrives_last(params_.work, item_, params_.sub_groups)) merge(outlet);
  }

 private:
  using Pair = Vector<float, 2>;

  [[nodiscard]] FOVEAL_INLINE Part<kBuild.channels> part(i32 index) const {
    return {params_.work, item_.slot(index), params_.sub_groups, kBuild.part_floats()};
  }
  [[nodiscard]] FOVEAL_INLINE Global<Pair> softmax_in(i32 index) const {
    return reinterpret_cast<Global<Pair>>(part(index).at(kBuild.rows(), 0)) + own_lane();
  }

  FOVEAL_INLINE void put(i32 row, i32 column, Run run, float own_factor) const {
    const i64 offset = from_lane(rows_.offset(p_.out), row) + column * p_.out.dim;
    store_run(p_.out, offset, p_.v_dim - column, run * from_lane(own_factor, row));
  }

  /// Adds the sink and writes the LSE. Returns what normalises this lane's row.
  [[nodiscard]] FOVEAL_INLINE float close(const SoftmaxPart& keys) const {
    const bool sinks = static_cast<bool>(p_.sinks);
    const ClosedRow closed = close_row<FastMath>(
        {keys.base * unit_, keys.sum}, sinks, sinks ? sink_of(p_, rows_.sequence, rows_.head) : 0);
    if (p_.lse && own_lane() < rows_.count) {
      *global_at<float>(address_of(p_.lse, rows_.offset(p_.lse), 4)) = lse_of(closed.whole);
    }
    return closed.factor;
  }

  /// In the order of the parts, whichever came last.
  FOVEAL_INLINE void merge(const Outlet& outlet) const {
    const float exponent = unit_ * kLog2E;
    SoftmaxPart keys;
    for (i32 index = 0; index < item_.parts; ++index) {
      const Pair stored = *softmax_in(index);
      keys = joined<FastMath>(keys, {stored[0], stored[1]}, exponent).whole;
    }
    const float factor = close(keys);
    outlet.merge(
        item_.parts, [&](i32 index) { return part(index); },
        [&](i32 index, i32 down) {
          return by_row(rebased<FastMath>((*softmax_in(index))[0], keys.base, exponent), down);
        },
        [&](i32 row, i32 column, Run run) { put(row, column, run, factor); });
  }

  const XeAttentionParams& params_;
  const AttentionProblem& p_;
  const OwnRows& rows_;
  const WorkItem& item_;
  float unit_;
};

}  // namespace foveal::oneapi::xe
