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
  i32 lane_bits = 0;      ///< A row has 2^lane_bits lanes.
  float per_channel = 0;  ///< 1 / dim.
};

/// The widest of the two that divides a pack.
template <bool kWhole>
struct Word {
  using Type = u32;
};
template <>
struct Word<false> {
  using Type = u16;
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
    FOVEAL_UNROLL_ON_GPU
    for (i32 i = 0; i < kHeld; ++i) {
      if (begin + i * step >= n.dim) continue;
      self.read(begin + i * step, xs[i], residuals[i]);
      if (n.weight) Team::bring_near(self.weights_at(begin + i * step));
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
    const float mean = Team::sum(sum, 1 << p.lane_bits) * p.per_channel;
    const float factor = 1 / FOVEAL_LIBM(sqrtf)(mean + n.eps);

    FOVEAL_UNROLL_ON_GPU
    for (i32 i = 0; i < kHeld; ++i) {
      if (begin + i * step < n.dim) self.write(begin + i * step, xs[i], factor);
    }
    for (i32 channel = begin + kHeld * step; channel < n.dim; channel += step) {
      self.write(channel, self.total_at(channel), factor);
    }
  }

 private:
  static constexpr i32 kWidth = kConfig.width;
  static constexpr i32 kHeld = NormConfig::kHeldPacks;

  using Elements = Pack<kConfig.dtype, kWidth>;
  /// A pack as it is held. Given its elements, the compiler keeps each in a register of its own.
  struct alignas(Elements) Values {
    typename Word<sizeof(Elements) % 4 == 0>::Type words[ceil_div<i32>(sizeof(Elements), 4)];
  };
  struct Floats {
    float of[kWidth];
  };

  /// Where a lane's row lies in one array.
  struct Row {
    char* data = nullptr;
    i64 stride = 0;

    [[nodiscard]] FOVEAL_INLINE char* at(i32 channel) const {
      return data + (kWidth == 1 ? channel * stride : channel) * bytes_of(kConfig.dtype);
    }
  };

  /// Most callers' rows lie along one axis, and the general way would be a third of the work.
  FOVEAL_INLINE NormLane(const Norm& n, i32 row) : n_(n) {
    if (n.seq.value == n.rows) {
      find_rows([&](const Array& array) { return row * array.seq; });
    } else {
      const i32 outer = n.seq.quotient(row);
      find_rows([&](const Array& array) {
        return array.offset(n.heads.quotient(outer), n.heads.remainder(outer),
                            n.seq.remainder(row));
      });
    }
  }

  template <class Offset>
  FOVEAL_INLINE void find_rows(Offset offset_in) {
    const auto row_of = [&](const Array& array) {
      return Row{static_cast<char*>(array.data) + offset_in(array) * bytes_of(kConfig.dtype),
                 array.dim};
    };
    x_ = row_of(n_.x);
    residual_ = row_of(n_.residual);
    out_ = row_of(n_.out);
    total_ = row_of(n_.total);
  }

  template <Scalar kType>
  static FOVEAL_INLINE Floats widened(const Pack<kType, kWidth>& pack) {
    Floats floats;
    pack.widen(floats.of);
    return floats;
  }

  static FOVEAL_INLINE Floats widened(const Values& held) {
    return widened(__builtin_bit_cast(Elements, held));
  }

  [[nodiscard]] FOVEAL_INLINE const char* weights_at(i32 channel) const {
    const Array& weight = n_.weight;
    return static_cast<const char*>(weight.data) +
           (kWidth == 1 ? channel * weight.dim : channel) * (weight.dtype == Scalar::f32 ? 4 : 2);
  }

  [[nodiscard]] FOVEAL_INLINE Floats weights_of(i32 channel) const {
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
    x = read_element<Values>(x_.at(channel), 0);
    if (n_.residual) residual = read_element<Values>(residual_.at(channel), 0);
  }

  /// Rounded, so that the norm is that of the total which the caller gets.
  [[nodiscard]] FOVEAL_INLINE Values total_of(const Values& x, const Values& residual) const {
    if (!n_.residual) return x;
    Floats sums = widened(x);
    const Floats more = widened(residual);
    FOVEAL_UNROLL_ON_GPU
    for (i32 i = 0; i < kWidth; ++i) sums.of[i] += more.of[i];
    return __builtin_bit_cast(Values, Elements::narrow(sums.of));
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

  FOVEAL_INLINE void write(i32 channel, const Values& total, float factor) const {
    const Floats weights = weights_of(channel);
    Floats values = widened(total);
    FOVEAL_UNROLL_ON_GPU
    for (i32 i = 0; i < kWidth; ++i) values.of[i] = values.of[i] * factor * weights.of[i];
    Elements::narrow(values.of).write(out_.at(channel), 0);
    if (n_.total) write_element(total_.at(channel), 0, total);
  }

  const Norm& n_;
  Row x_, residual_, out_, total_;
};

}  // namespace foveal::portable
