// A validated RMSNorm, and the work of one lane on one row.
#pragma once

#include "base/math.h"
#include "base/packs.h"
#include "base/team.h"

namespace foveal::portable {

/// All but x and out may be absent. A row's index runs over [batch, head, seq].
struct Norm {
  Array x, residual, weight, out, total;
  Divisor heads, seq;
  i32 rows = 0;
  i32 dim = 0;
  float eps = 0;
};

struct NormConfig {
  /// A lane keeps so many of its packs between the two passes, and reads any others again.
  static constexpr i32 kHeldPacks = 2;
  static constexpr i32 kMostLanes = 512;

  Scalar dtype = Scalar::none;
  i32 width = 1;  ///< Elements in a pack.

  friend bool operator==(const NormConfig&, const NormConfig&) = default;
};

struct NormParams {
  Norm norm;
  i32 lane_bits = 0;     ///< A row has 2^lane_bits lanes.
  i32 admits_early = 0;  ///< 1 if the next kernel may start while the last one still runs.
};

/// `Team` has the members of SoleLane.
template <NormConfig kConfig, class Team>
class NormLane {
 public:
  /// Nothing is written before the lanes have met, and then each writes only what it has read.
  static FOVEAL_INLINE void run(const NormParams& p, i32 row, i32 lane) {
    const Norm& n = p.norm;
    const i32 step = kWidth << p.lane_bits;
    const i32 begin = lane * kWidth;
    const NormLane self(n, row);
    if (n.weight && begin < n.dim) Team::prefetch(self.weights_at(begin));
    Team::wait_for_inputs();

    Values xs[kHeld] = {};
    Values residuals[kHeld] = {};
    Floats weights[kHeld] = {};
    FOVEAL_UNROLL_ON_GPU
    for (i32 i = 0; i < kHeld; ++i) {
      if (begin + i * step < n.dim) self.read(begin + i * step, xs[i], residuals[i]);
    }
    FOVEAL_UNROLL_ON_GPU
    for (i32 i = 0; i < kHeld; ++i) {
      if (begin + i * step < n.dim) weights[i] = self.weights(begin + i * step);
    }
    Floats squares = {};
    FOVEAL_UNROLL_ON_GPU
    for (i32 i = 0; i < kHeld; ++i) {
      xs[i] = self.total_of(xs[i], residuals[i]);
      add_squares(xs[i], squares);
    }
    for (i32 channel = begin + kHeld * step; channel < n.dim; channel += step) {
      add_squares(self.total_at(channel), squares);
    }
    float sum = 0;
    FOVEAL_UNROLL_ON_GPU
    for (const float square : squares.of) sum += square;
    const float mean = Team::sum(sum, 1 << p.lane_bits) / static_cast<float>(n.dim);
    const float factor = 1 / FOVEAL_LIBM(sqrtf)(mean + n.eps);

    FOVEAL_UNROLL_ON_GPU
    for (i32 i = 0; i < kHeld; ++i) {
      if (begin + i * step < n.dim) self.write(begin + i * step, xs[i], weights[i], factor);
    }
    for (i32 channel = begin + kHeld * step; channel < n.dim; channel += step) {
      self.write(channel, self.total_at(channel), self.weights(channel), factor);
    }
  }

 private:
  static constexpr i32 kWidth = kConfig.width;
  static constexpr i32 kHeld = NormConfig::kHeldPacks;

  using Values = Pack<kConfig.dtype, kWidth>;
  struct Floats {
    float of[kWidth];
  };

  FOVEAL_INLINE NormLane(const Norm& n, i32 row)
      : n_(n),
        batch_(n.heads.quotient(n.seq.quotient(row))),
        head_(n.heads.remainder(n.seq.quotient(row))),
        seq_(n.seq.remainder(row)) {}

  [[nodiscard]] FOVEAL_INLINE i64 index_of(const Array& array, i32 channel) const {
    return array.offset(batch_, head_, seq_) + (kWidth == 1 ? channel * array.dim : channel);
  }

  template <Scalar kType>
  static FOVEAL_INLINE Floats widened(const Pack<kType, kWidth>& pack) {
    Floats floats;
    pack.widen(floats.of);
    return floats;
  }

  [[nodiscard]] FOVEAL_INLINE const char* weights_at(i32 channel) const {
    const Array& weight = n_.weight;
    return static_cast<const char*>(weight.data) + channel * weight.dim * bytes_of(weight.dtype);
  }

  [[nodiscard]] FOVEAL_INLINE Floats weights(i32 channel) const {
    const Scalar dtype = n_.weight.dtype;
    const char* const at = weights_at(channel);
    if (dtype == Scalar::f16) return widened(Pack<Scalar::f16, kWidth>::read(at, 0));
    if (dtype == Scalar::bf16) return widened(Pack<Scalar::bf16, kWidth>::read(at, 0));
    if (dtype == Scalar::f32) return widened(Pack<Scalar::f32, kWidth>::read(at, 0));
    Floats ones;
    FOVEAL_UNROLL_ON_GPU
    for (float& one : ones.of) one = 1;
    return ones;
  }

  FOVEAL_INLINE void read(i32 channel, Values& x, Values& residual) const {
    x = Values::read(n_.x.data, index_of(n_.x, channel));
    if (n_.residual) residual = Values::read(n_.residual.data, index_of(n_.residual, channel));
  }

  /// Rounded, so that the norm is that of the total which the caller gets.
  [[nodiscard]] FOVEAL_INLINE Values total_of(const Values& x, const Values& residual) const {
    if (!n_.residual) return x;
    Floats sums = widened(x);
    const Floats more = widened(residual);
    FOVEAL_UNROLL_ON_GPU
    for (i32 i = 0; i < kWidth; ++i) sums.of[i] += more.of[i];
    return Values::narrow(sums.of);
  }

  [[nodiscard]] FOVEAL_INLINE Values total_at(i32 channel) const {
    Values x;
    Values residual = {};
    read(channel, x, residual);
    return total_of(x, residual);
  }

  static FOVEAL_INLINE void add_squares(const Values& total, Floats& squares) {
    const Floats values = widened(total);
    FOVEAL_UNROLL_ON_GPU
    for (i32 i = 0; i < kWidth; ++i) squares.of[i] += values.of[i] * values.of[i];
  }

  FOVEAL_INLINE void write(i32 channel, const Values& total, const Floats& weights,
                           float factor) const {
    Floats values = widened(total);
    FOVEAL_UNROLL_ON_GPU
    for (i32 i = 0; i < kWidth; ++i) values.of[i] = values.of[i] * factor * weights.of[i];
    Values::narrow(values.of).write(n_.out.data, index_of(n_.out, channel));
    if (n_.total) total.write(n_.total.data, index_of(n_.total, channel));
  }

  const Norm& n_;
  i32 batch_;
  i32 head_;
  i32 seq_;
};

}  // namespace foveal::portable
