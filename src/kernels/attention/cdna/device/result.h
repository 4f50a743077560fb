// A wave's running result: how a step's weights enter it, its merge with other waves and with a
// split tile's other parts, and its way out.
#pragma once

#include "kernels/attention/cdna/device/scores.h"
#include "tile/cdna/runs.h"
#include "tile/cdna/softmax.h"
#include "tile/cdna/work.h"

namespace foveal::hip {

template <CdnaAttentionConfig kConfig>
class AttentionResult {
 public:
  static constexpr Scalar kType = kConfig.operand();
  using Rows = WaveRows<kConfig>;
  using Maker = ScoreMaker<kConfig>;
  using Scores = typename Maker::Scores;
  static constexpr int kWeightSteps = Scores::kSize / kOperandElements<kType>;

  Sums<kConfig.side, kConfig.width, kConfig.simd_waves() == 1> values;

  FOVEAL_INLINE explicit AttentionResult(const AttentionProblem& p) : unit_(Maker::unit(p)) {}

  /// From a step's products to the weights for its V, which the caller adds to `values`.
  FOVEAL_INLINE void weigh_step(Scores& s, Maker& maker, const typename Maker::Step& step, i32 lane,
                                Operand* weights) {
    maker.finish(s, step);
    weigh(s, softmax_, values, unit_ * kLog2E, lane);
    if constexpr (kScalesWeights) {
      FOVEAL_UNROLL_ON_GPU
      for (int i = 0; i < s.kSize; ++i) s.r[i] *= maker.of_key(step.v_scale, i);
      if constexpr (kType == Scalar::f16) fit_to_f16(s, lane);
    }
    // A weight that is NaN has reached the sum, unless its scale made it so.
    FOVEAL_UNROLL_ON_GPU
    for (int i = 0; i < kWeightSteps; ++i) {
      weights[i] = s.template as_operand<kType, !kScalesWeights>(i);
    }
  }

  /// After the last step.
  FOVEAL_INLINE void finish(const Rows& rows) {
    softmax_.sum = row_sum<kConfig.side>(softmax_.sum, rows.thread.lane);
    if constexpr (kScalesWeights && kType == Scalar::f16) {
      values.scale(value_unit_);
    } else if constexpr (kConfig.quantised() && kConfig.token_scales == 0) {
      values.scale(Maker::head_scale(rows, rows.params.problem.v_scale));
    }
  }

  /// Leaves the first of the waves that share rows with all their keys.
  FOVEAL_INLINE void join_waves(const Rows& rows, char* lds) {
    const Slot part = own_share(reinterpret_cast<float*>(lds), rows);
#pragma unroll 1
    for (int wave = 1; wave < kConfig.key_waves; ++wave) {
      block_barrier();
      if (rows.key_wave() == wave) put(part);
      block_barrier();
      if (rows.key_wave() == 0) absorb(part);
    }
  }

  FOVEAL_INLINE void store_part(const Rows& rows, i32 slot) {
    if (rows.key_wave() == 0 && rows.own() < rows.count()) put(stored_part(rows, slot));
  }

  /// Reads its own part back with the others, so that the order is fixed. Waves that share rows
  /// take turns.
  FOVEAL_INLINE void merge_parts(const Rows& rows, const WorkItem& item) {
    values = {};
    softmax_ = {};
    if (rows.own() >= rows.count()) return;
#pragma unroll 1
    for (int part = rows.key_wave(); part < item.parts; part += kConfig.key_waves) {
      absorb(stored_part(rows, item.slot(part)));
    }
  }

  FOVEAL_INLINE void write(const Rows& rows, char* lds) {
    if (rows.key_wave() != 0 || rows.first() >= rows.count()) return;
    const AttentionProblem& p = rows.params.problem;
    const float sink = p.sinks ? sink_of(p, rows.tile.sequence, rows.head(rows.own())) : 0;
    const ClosedRow closed = close_row<CdnaMath>({softmax_.base * unit_, softmax_.sum},
                                                 static_cast<bool>(p.sinks), sink);
    if (p.lse && rows.thread.lane < kConfig.side && rows.own() < rows.count()) {
      write_element(p.lse.data, rows.offset(p.lse, rows.own()), lse_of<CdnaMath>(closed.whole));
    }
    values.scale(closed.factor);
    for_each_run<kConfig.spread, 1>(
        &values, rows.thread.lane,
        lds + rows.row_wave() * slice_bytes(kConfig.side, kConfig.spread),
        [&](int /*block*/, int row, int column, Run run) {
          if (rows.first() + row >= rows.count()) return;
          store_run(p.out, rows.offset(p.out, rows.first() + row) + column * p.out.dim,
                    p.v_dim - column, run);
        });
  }

 private:
  static constexpr bool kScalesWeights = kConfig.v_scale != Scalar::none;
  static constexpr int kQuads = kConfig.part_floats() / 4 - 1;
  using Slot = Part<kWaveLanes * kConfig.row_waves>;

  /// f16 has no room for most scales. So a row's weights, and its values, are kept in a unit: the
  /// power of two that leaves its largest weight so far below 2^15.
  FOVEAL_INLINE void fit_to_f16(Scores& s, i32 lane) {
    float peak = 0;
    FOVEAL_UNROLL_ON_GPU
    for (int i = 0; i < s.kSize; ++i) peak = CdnaMath::max(peak, CdnaMath::abs(s.r[i]));
    const u32 exponent = bits_of(row_max<kConfig.side>(peak, lane)) >> 23U;
    const float unit = greater(value_unit_, float_of((clamped(exponent, 15U, 254U) - 14) << 23U));
    const float inverse = float_of((254U << 23U) - bits_of(unit));
    if (any_lane(unit != value_unit_)) values.scale(value_unit_ * inverse);
    value_unit_ = unit;
    s.scale(inverse);
  }

  FOVEAL_INLINE static Slot own_share(float* part, const Rows& rows) {
    return {reinterpret_cast<Quad*>(part) + rows.row_wave() * kWaveLanes + rows.thread.lane};
  }
  FOVEAL_INLINE static Slot stored_part(const Rows& rows, i32 slot) {
    return own_share(rows.params.work.parts + i64{slot} * (kConfig.part_bytes() / 4), rows);
  }

  FOVEAL_INLINE void put(const Slot& part) {
    FOVEAL_UNROLL_ON_GPU
    for (int i = 0; i < kQuads; ++i) part[i] = values.quad(i);
    part[kQuads] = {softmax_.base, softmax_.sum, 0, 0};
  }

  FOVEAL_INLINE void absorb(const Slot& part) {
    const Quad other = part[kQuads];
    const JoinedParts both = joined<CdnaMath>(softmax_, {other[0], other[1]}, unit_ * kLog2E);
    softmax_ = both.whole;
    FOVEAL_UNROLL_ON_GPU
    for (int i = 0; i < kQuads; ++i) {
      values.quad(i) = values.quad(i) * both.kept + part[i] * both.added;
      if (i % 16 == 15) keep_order();  // So many loads at once are all that the registers hold.
    }
  }

  float unit_;
  SoftmaxPart softmax_;  ///< Its sum is of this lane's keys only, until finish().
  float value_unit_ = 0x1p-126F;
};

}  // namespace foveal::hip
