// A validated merge of attention results over disjoint keys, and the work of one lane on one row.
#pragma once

#include "base/packs.h"
#include "base/team.h"
#include "ops/attention/softmax_merge.h"

namespace foveal::portable {

/// The most parts in one pass.
inline constexpr i32 kMaxMergeParts = 16;

struct Partial {
  Array out;  ///< [batch, head, query, dim]: f16, bf16 or f32.
  Array lse;  ///< [batch, head, query]: float32.
};

struct Merge {
  Partial parts[kMaxMergeParts];
  Partial result;  ///< Its lse may be absent. It may be one of the parts.
  i32 count = 0;
  i32 batch = 0;
  i32 heads = 0;
  i32 seq = 0;
  i32 dim = 0;

  [[nodiscard]] FOVEAL_INLINE constexpr i32 rows() const { return batch * seq * heads; }
};

struct MergeConfig {
  i32 width = 1;  ///< Elements in a pack.
};

struct MergeParams {
  Merge merge;
  Divisor heads, seq;
  i32 lane_bits = 0;  ///< A row has 2^lane_bits lanes.
};

/// `Team` has the members of SoleLane.
template <MergeConfig kConfig, class Team>
class MergeLane {
 public:
  static FOVEAL_INLINE void run(const MergeParams& p, i32 row, i32 lane) {
    const Merge& m = p.merge;
    const i32 token = p.heads.quotient(row);
    const MergeLane self(p.seq.quotient(token), p.heads.remainder(row), p.seq.remainder(token));
    const i32 lanes = 1 << p.lane_bits;
    for (i32 i = 0; i < m.count; ++i) self.prefetch(m.parts[i].out, m.dim, lane, lanes);
    Team::wait_for_inputs();

    SoftmaxPart whole;
    for (i32 i = 0; i < m.count; ++i) {
      whole.base = greater(whole.base, self.lse_in(m.parts[i]));
    }
    float weights[kMaxMergeParts];
    u32 empty = 0;  // A part with no key is not read: it may hold anything, and 0 x NaN is NaN.
    for (i32 i = 0; i < m.count; ++i) {
      const float lse = self.lse_in(m.parts[i]);
      if (lse == -infinity()) empty |= 1U << static_cast<u32>(i);
      weights[i] = single_logit(lse).sum * rebased(lse, whole.base);
      whole.sum += weights[i];
    }

    const float normaliser = close_row(whole).factor;
    for (i32 channel = lane * kWidth; channel < m.dim; channel += lanes * kWidth) {
      float sums[kWidth] = {};
      for (i32 i = 0; i < m.count; ++i) {
        if ((empty >> static_cast<u32>(i) & 1U) != 0) continue;
        self.add(m.parts[i].out, channel, weights[i] * normaliser, sums);
      }
      self.write(m.result.out, channel, sums);
    }

    if (!m.result.lse) return;
    // The result's LSE may be a part's, so the other lanes must have read that first.
    whole.sum = float_of(Team::maximum(bits_of(whole.sum), lanes));
    if (lane == 0) {
      write_element(m.result.lse.data, self.index_of(m.result.lse, 0), lse_of(whole));
    }
  }

 private:
  static constexpr i32 kWidth = kConfig.width;

  FOVEAL_INLINE MergeLane(i32 batch, i32 head, i32 query)
      : batch_(batch), head_(head), query_(query) {}

  [[nodiscard]] FOVEAL_INLINE i64 index_of(const Array& array, i32 channel) const {
    return array.offset(batch_, head_, query_, channel);
  }

  [[nodiscard]] FOVEAL_INLINE float lse_in(const Partial& part) const {
    return read_element<float>(part.lse.data, index_of(part.lse, 0));
  }

  /// The lanes ask for the row's cache lines in turn.
  FOVEAL_INLINE void prefetch(const Array& out, i32 dim, i32 lane, i32 lanes) const {
    constexpr i32 kLineBytes = 64;
    if constexpr (kWidth > 1) {
      const i32 bytes = out.dtype == Scalar::f32 ? 4 : 2;
      const char* row = static_cast<const char*>(out.data) + index_of(out, 0) * bytes;
      for (i32 at = lane * kLineBytes; at < dim * bytes; at += lanes * kLineBytes) {
        Team::prefetch(row + at);
      }
    }
  }

  FOVEAL_INLINE void add(const Array& out, i32 channel, float weight, float* sums) const {
    const i64 index = index_of(out, channel);
    float values[kWidth];
    if (out.dtype == Scalar::f16) {
      Pack<Scalar::f16, kWidth>::read(out.data, index).widen(values);
    } else if (out.dtype == Scalar::bf16) {
      Pack<Scalar::bf16, kWidth>::read(out.data, index).widen(values);
    } else {
      Pack<Scalar::f32, kWidth>::read(out.data, index).widen(values);
    }
    FOVEAL_UNROLL_ON_GPU
    for (i32 i = 0; i < kWidth; ++i) sums[i] += weight * values[i];
  }

  FOVEAL_INLINE void write(const Array& out, i32 channel, const float* sums) const {
    const i64 index = index_of(out, channel);
    if (out.dtype == Scalar::f16) {
      Pack<Scalar::f16, kWidth>::narrow(sums).write(out.data, index);
    } else if (out.dtype == Scalar::bf16) {
      Pack<Scalar::bf16, kWidth>::narrow(sums).write(out.data, index);
    } else {
      Pack<Scalar::f32, kWidth>::narrow(sums).write(out.data, index);
    }
  }

  i32 batch_;
  i32 head_;
  i32 query_;
};

}  // namespace foveal::portable
