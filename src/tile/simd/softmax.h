// Kernels that turn a block of scores into softmax weights.
//
// The maximum is subtracted before anything is scaled, so a mask of the lowest float cannot
// overflow. While a query has admitted no key its maximum is -inf, and 0 is subtracted instead.
#pragma once

#include "tile/simd/exponential.h"

namespace foveal::cpu {

/// With bf16 weights a query's maximum is raised only if a score passes it by this much, in powers
/// of two. AMX then seldom has to rescale its sums, which it must do outside the tile registers.
inline constexpr float kMaximumSlack = 8;

template <class V>
FOVEAL_INLINE typename V::Floats largest_in_column(const float* scores, i64 pitch, i32 keys) {
  using Floats = typename V::Floats;
  Floats top[4];
  FOVEAL_UNROLL for (Floats& each : top) each = V::splat(kMinusInfinity);
  i32 key = 0;
  for (; key + 4 <= keys; key += 4) {
    FOVEAL_UNROLL for (i32 j = 0; j < 4; ++j) {
      top[j] = V::max(top[j], read<Floats>(scores + (key + j) * pitch));
    }
  }
  for (; key < keys; ++key) top[0] = V::max(top[0], read<Floats>(scores + key * pitch));
  return V::max(V::max(top[0], top[1]), V::max(top[2], top[3]));
}

/// Turns `kCount` vectors of scores, `pitch` apart, into weights at `to`, and adds those to `sum`.
/// If `kPairs`, each two vectors of weights become one of words.
template <class V, bool kPairs, i32 kCount>
FOVEAL_INLINE void weigh(const float* scores, i64 pitch, typename V::Floats shift, float to_log2,
                         float* to, typename V::Floats& sum) {
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  Floats x[kCount];
  FOVEAL_UNROLL for (i32 j = 0; j < kCount; ++j) x[j] = read<Floats>(scores + j * pitch) + shift;
  exp2_each<V, kPairs>(x, to_log2);
  FOVEAL_UNROLL for (i32 j = 0; j < kCount; j += kPairs ? 2 : 1, to += pitch) {
    if constexpr (kPairs) {
      sum += x[j] + x[j + 1];
      // Ties round up, which is cheaper. A NaN that this loses is kept by the sum.
      write(to, ((Words)x[j] + 0x8000U) >> 16U | (((Words)x[j + 1] + 0x8000U) & 0xFFFF0000U));
    } else {
      sum += x[j];
      write(to, x[j]);
    }
  }
}

/// Weighs `count` vectors, and gives their sum. If `kPairs`, the count is even.
template <class V, bool kPairs>
FOVEAL_INLINE typename V::Floats weigh_column(float* scores, i64 pitch, i32 count,
                                              typename V::Floats origin, float to_log2) {
  constexpr i32 kPerWord = kPairs ? 2 : 1;
  constexpr i32 kTogether = 4;
  // An addition can take its scores from memory, where a subtraction would need a load.
  const auto shift = V::in_register(-origin);
  typename V::Floats sum{};
  float* to = scores;
  for (; count >= kTogether; count -= kTogether) {
    weigh<V, kPairs, kTogether>(scores, pitch, shift, to_log2, to, sum);
    scores += kTogether * pitch;
    to += kTogether / kPerWord * pitch;
  }
  for (; count > 0; count -= kPerWord, scores += kPerWord * pitch, to += pitch) {
    weigh<V, kPairs, kPerWord>(scores, pitch, shift, to_log2, to, sum);
  }
  return sum;
}

/// The scores' pitch is `kWidth`.
template <class V, i32 kWidth, bool kPairs>
void softmax_columns(const SoftmaxStep& given) {
  using Floats = typename V::Floats;
  const SoftmaxStep step = given;
  const float to_log2 = step.scale * portable::kLog2E;
  for (i32 query = 0; query < step.queries; query += V::kLanes) {
    float* scores = step.scores + query;
    const auto before = read<Floats>(step.maximum + query);
    Floats top = V::max(largest_in_column<V>(scores, kWidth, step.keys), before);
    if constexpr (kPairs) top = (top - before) * to_log2 > kMaximumSlack ? top : before;
    const Floats origin = top == kMinusInfinity ? Floats{} : top;
    const Floats sum = weigh_column<V, kPairs>(scores, kWidth, step.keys, origin, to_log2);
    const Floats keep = exp2<V>(before - origin, to_log2);
    write(step.maximum + query, top);
    write(step.sum + query, V::fma(read<Floats>(step.sum + query), keep, sum));
    write(step.keep + query, keep);
  }
}

template <class V>
void softmax_rows(const SoftmaxStep& given) {
  using Floats = typename V::Floats;
  const SoftmaxStep step = given;
  const float to_log2 = step.scale * portable::kLog2E;
  for (i32 query = 0; query < step.queries; ++query) {
    float* scores = step.scores + query * step.pitch;
    const float before = step.maximum[query];
    const i32 vectors = ceil_div(step.keys, V::kLanes);
    const float top =
        greater(before, largest_lane<V>(largest_in_column<V>(scores, V::kLanes, vectors)));
    const Floats origin = V::splat(top == kMinusInfinity ? 0 : top);
    const Floats sum = weigh_column<V, false>(scores, V::kLanes, vectors, origin, to_log2);
    const float keep = top == before ? 1 : exp2<V>(before - origin, to_log2)[0];
    step.maximum[query] = top;
    step.sum[query] = step.sum[query] * keep + V::sum_each(sum, sum, sum, sum)[0];
    step.keep[query] = keep;
  }
}

}  // namespace foveal::cpu
