// Which query and head each of a wave's rows is, and the queries themselves.
#pragma once

#include "kernels/attention/cdna/config.h"
#include "tile/cdna/product.h"

namespace foveal::hip {

template <CdnaAttentionConfig kConfig>
struct WaveRows {
  using Layout = Mfma<kConfig.side>;

  const CdnaAttentionParams& params;
  const AttentionTile& tile;
  Thread thread{};

  FOVEAL_INLINE i32 row_wave() const { return thread.wave % kConfig.row_waves; }
  FOVEAL_INLINE i32 key_wave() const { return thread.wave / kConfig.row_waves % kConfig.key_waves; }
  FOVEAL_INLINE i32 first() const { return row_wave() * kConfig.side; }
  FOVEAL_INLINE i32 own() const { return first() + Layout::row(thread.lane, 0); }

  /// The tile's rows past these belong to no query.
  FOVEAL_INLINE i32 count() const { return tile.queries.size() * params.pack.value; }
  /// They stand in for the last one, so that what they read is in bounds.
  FOVEAL_INLINE i32 query(i32 row) const {
    return lesser(tile.queries.begin + params.pack.quotient(row), tile.queries.end - 1);
  }
  FOVEAL_INLINE i32 head(i32 row) const { return tile.head + params.pack.remainder(row); }
  FOVEAL_INLINE i32 kv_head() const { return params.group.quotient(tile.head); }

  /// In an array that is indexed as q is.
  FOVEAL_INLINE i64 offset(const Array& array, i32 row) const {
    return array.offset(tile.sequence.batch, head(row), tile.sequence.q_base + query(row));
  }
};

/// They stay in registers, with their channels in the order in which a lane gets K's.
template <CdnaAttentionConfig kConfig>
struct Queries {
  static constexpr Scalar kType = kConfig.operand();
  static constexpr int kElements = kOperandElements<kType>;
  static constexpr int kSteps = kConfig.depth() / kConfig.row_lanes() / kElements;

  Operand steps[kSteps];

  FOVEAL_INLINE explicit Queries(const WaveRows<kConfig>& rows) {
    constexpr int kBytes = bytes_of(kConfig.q);
    constexpr int kRun = kConfig.run();
    const AttentionProblem& p = rows.params.problem;
    const i32 own = kRun * Mfma<kConfig.side>::group(rows.thread.lane);
    const u64 first = address_of(p.q.data) + kBytes * (rows.offset(p.q, rows.own()) + own);
    FOVEAL_UNROLL_ON_GPU
    for (int step = 0; step < kSteps; ++step) {
      const int more =
          step * kElements / kRun * kRun * kConfig.row_lanes() + step * kElements % kRun;
      const u64 address = (own + more < p.head_dim ? first : zeros()) + kBytes * more;
      steps[step] = widened<kType, kConfig.q>(read_global<Words<kElements * kBytes / 4>>(address));
    }
  }

  /// Keeps the wait for them out of the main loop, where it would also wait for later loads.
  FOVEAL_INLINE void await() {
    FOVEAL_UNROLL_ON_GPU
    for (Operand& step : steps) step = pinned(step);
  }
};

}  // namespace foveal::hip
