// An online softmax that mostly takes no maximum. It weighs by the bases that it has, and checks
// the sums afterwards; so it keeps the scores beside the rounded weights, for a second try.
#pragma once

#include "tile/sm80/softmax.h"

namespace foveal::cuda {

/// e4m3 spans only 2^-9 to 448, so its weights, and their sum, are 2 to this power times as large.
template <Scalar kType>
inline constexpr int kWeightGain = kType == Scalar::e4m3 ? 6 : 0;

template <Scalar kType, int kKeys>
struct HopefulSoftmax : OnlineSoftmax {
  using Scores = Accumulator<kKeys>;
  using Weights = RegisterOperand<kType, kKeys>;

  /// Those with a row that has seen no key yet, or whose base cannot be folded.
  FOVEAL_INLINE u32 baseless_lanes(float unit) const {
    return __ballot_sync(kFullWarp, !foldable(base[0] * unit) || !foldable(base[1] * unit));
  }

  /// No lane is baseless. Returns whether this lane's weights are surely small enough. If all
  /// lanes' are, keep() them; if not, weigh_surely().
  FOVEAL_INLINE bool weigh_hopefully(Weights& p, const Scores& s, float unit,
                                     float (&added)[2]) const {
    const float shift[2] = {base[0] * unit - kGain, base[1] * unit - kGain};
    if constexpr (kIsE4m3) {
      Scores weights;
      exponentiate(weights, s, unit, shift, added);
      p.round_from(weights);
      return fmaxf(added[0], added[1]) < kLimit;
    } else {
      weigh_in_pairs<0, Scores::kSize>(p, s, unit, shift, added);
      return added[0] + added[1] < kLimit;
    }
  }

  /// Gives each row that has no base the largest of its first few scores, and hopes. The keys from
  /// `live` on are hidden from the whole warp. If it returns false, weigh_surely().
  FOVEAL_INLINE bool try_guessing(Weights& p, const Scores& s, int live, float unit) {
    float peak[2];
    lane_max<kSampledKeys>(s, peak);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float guess = row_max(peak[half]);
      base[half] = base[half] == -infinity() ? guess : base[half];
    }
    if (baseless_lanes(unit) != 0) return false;
    float added[2];
    const float shift[2] = {base[0] * unit, base[1] * unit};
    constexpr int kHalf = round_up(kKeys / 2, 16);  // Finer skipping gains no more.
    weigh_in_pairs<0, kHalf / 2>(p, s, unit, shift, added);
    if (live > kHalf) {
      weigh_in_pairs<kHalf / 2, Scores::kSize>(p, s, unit, shift, added);
    } else {
      // The compiler would write a plain zero before the branch.
      const u32 zero = __float_as_uint(fminf(added[0], 0.0F));
#pragma unroll
      for (int i = kHalf / 4; i < Weights::kSize; ++i) p.r[i] = zero;
    }
    if (!__all_sync(kFullWarp, added[0] + added[1] < kLimit)) return false;
    keep(added);
    return true;
  }

  /// What was accumulated under earlier weights must then be multiplied by `factor`.
  FOVEAL_INLINE void weigh_surely(Weights& p, Scores& s, float unit, float (&factor)[2]) {
    float peak[2];
    float shift[2];
    float added[2];
    lane_max(s, peak);
    move_base(s, peak, unit, factor, shift, kRoom);
    exponentiate(s, s, unit, {shift[0] - kGain, shift[1] - kGain}, added);
    keep(added);
    if constexpr (kIsE4m3) lift_base(s, added, unit, factor);
    p.round_from(s);
  }

  /// The same, if only the runs of 16 keys that have a bit in `live` are admitted. It returns
  /// whether there are factors.
  FOVEAL_INLINE bool weigh_some(Weights& p, Scores& s, u32 live, float unit, float (&factor)[2]) {
    constexpr int kInRun = 8;  // A lane's registers.
    const auto for_live = [&](auto visit) {
#pragma unroll
      for (int first = 0; first < Scores::kSize; first += kInRun) {
        if ((live >> first / kInRun & 1U) == 0) continue;
#pragma unroll
        for (int i = first; i < first + kInRun; i += 2) visit(i, half_of(i));
      }
    };
    float peak[2] = {-infinity(), -infinity()};
    for_live([&](int i, int half) { peak[half] = fmaxf(peak[half], fmaxf(s.r[i], s.r[i + 1])); });
    float shift[2];
    bool moves = false;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      shift[half] = base[half] == -infinity() ? 0.0F : base[half] * unit;
      moves |= outgrown(half, peak[half], unit, kRoom) | !foldable(shift[half]);
    }
    moves = __any_sync(kFullWarp, moves);
    if (moves) move_base(s, peak, unit, factor, shift, kRoom);
    p = {};
    for_live([&](int i, int half) {
      const float first = fast_exp2(fmaf(s.r[i], unit, -shift[half]));
      const float second = fast_exp2(fmaf(s.r[i + 1], unit, -shift[half]));
      sum[half] += first + second;
      p.r[i / 2] = pack_pair<kType>(first, second);
    });
    return moves;
  }

 private:
  static constexpr bool kIsE4m3 = kType == Scalar::e4m3;
  static constexpr float kGain = kWeightGain<kType>;
  /// The headroom. bf16 has the range of a float32, so real logits hardly ever move its base.
  static constexpr float kRoom = kIsE4m3 ? 8.8F - kGain : kType == Scalar::bf16 ? 32.5F : kHeadroom;
  /// Of a lane's sum. It lies just under the headroom, so that a row which must move always fails.
  static constexpr float kLimit = kIsE4m3 ? 432.0F : kType == Scalar::bf16 ? 0x1p32F : 0x1p12F;

  /// Only bf16 has the headroom for a rough guess.
  static constexpr int kSampledKeys = kType == Scalar::bf16 ? 16 : kKeys;

  /// With e4m3's little headroom, a base at one step's maximum would soon move again. So where it
  /// moves, or a sum is too large, it rises to the step's sum, by a power of two that keeps equal
  /// weights exact.
  FOVEAL_INLINE void lift_base(Scores& weights, const float (&added)[2], float unit,
                               float (&factor)[2]) {
    float drop[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const bool lifts = (factor[half] != 1) | (row_max(added[half]) >= kLimit);
      const float powers = fmaxf(floorf(fast_log2(row_sum(added[half]))) - kGain, 0.0F);
      const float lifted = fmaf(powers, fast_reciprocal(unit), base[half]);
      const float moved = lifts && fabsf(lifted) < infinity() ? lifted : base[half];
      drop[half] = rebased<FastMath>(base[half], moved, unit);
      base[half] = moved;
      factor[half] *= drop[half];
      sum[half] *= drop[half];
    }
    weights.scale_rows(drop);
  }

  /// exponentiate() and round_from() in one, for some of the registers. ptxas would use each
  /// exponential as soon as it expects it, and the warp then waits. Putting two more pairs between
  /// gains up to 4% on an H100; e4m3 loses 2% by it.
  template <int kBegin, int kEnd>
  FOVEAL_INLINE static void weigh_in_pairs(Weights& p, const Scores& s, float unit,
                                           const float (&shift)[2], float (&added)[2]) {
    constexpr int kLag = 4;
    float w[Scores::kSize];
#pragma unroll
    for (int i = kBegin - 2; i < kEnd + kLag; ++i) {
      if (i >= kBegin && i < kEnd) w[i] = pinned(fast_exp2(pinned(w[i])));
      if (const int next = i + 2; next < kEnd) {
        w[next] = pinned(fmaf(s.r[next], unit, -shift[half_of(next)]));
      }
      if (const int done = i - kLag; done >= kBegin) {
        const int half = half_of(done);
        w[done] = pinned(w[done]);
        added[half] = pinned(done == 2 * half ? w[done] : added[half] + w[done]);
        if (done % 2 == 1) p.r[done / 2] = pinned(pack_pair<kType>(w[done - 1], w[done]));
      }
      if (i > kBegin && i % 2 == 1 && i + 1 < kEnd) keep_order();
    }
  }
};

}  // namespace foveal::cuda
