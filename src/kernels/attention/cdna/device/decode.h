// The steps of a tile of 16 rows. Each wave has keys of its own and uses each once, so they go from
// memory straight into its registers: there is no LDS and no barrier in the loop. As soon as K or
// V has been multiplied, the next step's loads into the same registers start.
#pragma once

#include "kernels/attention/cdna/device/result.h"

namespace foveal::hip {

/// A step's K. A lane loads 16 bytes at a time from one key of each block of 16.
template <CdnaAttentionConfig kConfig>
class DirectKeys {
 public:
  using Scores = typename ScoreMaker<kConfig>::Scores;
  static constexpr int kLoads = kConfig.depth() / (4 * kConfig.run());

  FOVEAL_INLINE explicit DirectKeys(i32 lane) : lane_(lane) {}

  template <class RowAddress>
  FOVEAL_INLINE void aim(RowAddress row_address) {
    FOVEAL_UNROLL_ON_GPU
    for (int block = 0; block < Scores::kBlocks; ++block) {
      rows_[block] = row_address(Layout::row(lane_, 0), 16 * block) + 16 * Layout::group(lane_);
    }
  }

  FOVEAL_INLINE void fetch(int load) {
    const bool present = (4 * load + Layout::group(lane_)) * kConfig.run() < kConfig.head_dim;
    FOVEAL_UNROLL_ON_GPU
    for (int block = 0; block < Scores::kBlocks; ++block) {
      held_[load][block] = read_global<Words<4>>((present ? rows_[block] : zeros()) + 64 * load);
    }
  }

  FOVEAL_INLINE void multiply(int load, const Queries<kConfig>& queries, Scores& scores) const {
    constexpr int kSteps = kConfig.run() / kOperandElements<kType>;
    FOVEAL_UNROLL_ON_GPU
    for (int block = 0; block < Scores::kBlocks; ++block) {
      struct Wide {
        Operand steps[kSteps];
      };
      const auto keys = bits_as<Wide>(widened<kType, kConfig.kv>(held_[load][block]));
      FOVEAL_UNROLL_ON_GPU
      for (int i = 0; i < kSteps; ++i) {
        scores.template add_product<kType>(block, queries.steps[load * kSteps + i], keys.steps[i]);
      }
    }
  }

 private:
  static constexpr Scalar kType = kConfig.operand();
  using Layout = Mfma<16>;

  i32 lane_;
  u64 rows_[Scores::kBlocks];
  Words<4> held_[kLoads][Scores::kBlocks];
};

/// A step's V. A lane loads `spread` neighbouring channels at a time from each key that it has a
/// weight for, so that 16 lanes read one stretch of a row.
template <CdnaAttentionConfig kConfig>
class DirectValues {
 public:
  static constexpr int kLoads = kConfig.width / (16 * kConfig.spread);

  FOVEAL_INLINE explicit DirectValues(i32 lane) : lane_(lane) {}

  template <class RowAddress>
  FOVEAL_INLINE void aim(RowAddress row_address) {
    FOVEAL_UNROLL_ON_GPU
    for (int key = 0; key < kKeys; ++key) {
      rows_[key] = row_address(Layout::column(lane_, 0), Layout::column(0, key)) +
                   kBytes * Layout::row(lane_, 0);
    }
  }

  FOVEAL_INLINE void fetch(int load) {
    const bool present = (16 * load + Layout::row(lane_, 0)) * kConfig.spread < kConfig.v_dim;
    FOVEAL_UNROLL_ON_GPU
    for (int key = 0; key < kKeys; ++key) {
      held_[load][key] = read_global<Piece>((present ? rows_[key] : zeros()) + 16 * kBytes * load);
    }
  }

  template <class Values>
  FOVEAL_INLINE void multiply(int load, Operand weights, Values& sums) const {
    Words<kConfig.spread * bytes_of(kType) / 4> wide[kKeys];
    FOVEAL_UNROLL_ON_GPU
    for (int key = 0; key < kKeys; ++key) wide[key] = widened<kType, kConfig.kv>(held_[load][key]);
    FOVEAL_UNROLL_ON_GPU
    for (int i = 0; i < kConfig.spread; ++i) {
      sums.template add_product<kType>(load * kConfig.spread + i, weights,
                                       column_of<kType>(wide, i));
    }
  }

 private:
  static constexpr Scalar kType = kConfig.operand();
  static constexpr int kKeys = kOperandElements<kType>;
  static constexpr int kBytes = kConfig.spread * bytes_of(kConfig.kv);
  static_assert(4 * kKeys == kConfig.wave_keys());
  using Layout = Mfma<16>;
  using Piece = Words<kBytes / 4>;

  i32 lane_;
  u64 rows_[kKeys];
  Piece held_[kLoads][kKeys];
};

template <CdnaAttentionConfig kConfig>
FOVEAL_INLINE void attend_from_memory(AttentionResult<kConfig>& result,
                                      const WaveRows<kConfig>& rows, Range range) {
  constexpr bool kPrefetches = kConfig.prefetches != 0;
  const AttentionProblem& p = rows.params.problem;
  Steps<kConfig> steps(rows, range);
  auto step = steps.next();
  auto next = steps.next();
  if (!steps.has(step)) return;

  DirectKeys<kConfig> k(rows.thread.lane);
  DirectValues<kConfig> v(rows.thread.lane);
  const auto fetch_all = [&](auto& held, const Array& array, const auto& of) FOVEAL_INLINED {
    held.aim(steps.rows_in(array, of));
    FOVEAL_UNROLL_ON_GPU
    for (int load = 0; load < held.kLoads; ++load) held.fetch(load);
  };
  // The largest heads take a step's loads a few at a time, just before their products.
  const auto multiply = [&](auto& held, const Array& array, int at_once, const auto& by, auto& sums)
                            FOVEAL_INLINED {
                              if constexpr (!kPrefetches) held.aim(steps.rows_in(array, step));
                              FOVEAL_UNROLL_ON_GPU
                              for (int load = 0; load < held.kLoads; ++load) {
                                if constexpr (!kPrefetches) {
                                  if (load % at_once == 0) keep_order();
                                  held.fetch(load);
                                }
                                held.multiply(load, by, sums);
                              }
                            };
  Queries<kConfig> queries(rows);
  steps.fetch_scales(step);
  if constexpr (kPrefetches) {
    fetch_all(k, p.k, step);
    fetch_all(v, p.v, step);
  }
  ScoreMaker<kConfig> maker(rows, steps);
  queries.await();

#pragma unroll 1
  do {
    const auto after = steps.next();
    typename AttentionResult<kConfig>::Scores scores;
    multiply(k, p.k, 8, queries, scores);
    keep_order();
    steps.fetch_scales(next);
    if constexpr (kPrefetches) fetch_all(k, p.k, next);
    keep_order();

    Operand weights;
    result.weigh_step(scores, maker, step, rows.thread.lane, &weights);
    multiply(v, p.v, 2, weights, result.values);
    keep_order();
    if constexpr (kPrefetches) fetch_all(v, p.v, next);
    step = next;
    next = after;
  } while (steps.has(step));
  maker.report_faults();
  result.finish(rows);
}

}  // namespace foveal::hip
