// Kernels for training: dropout, and the steps from a panel of scores to their gradients.
#pragma once

#include "ops/attention/dropout.h"
#include "ops/attention/gradient.h"
#include "tile/simd/panel.h"
#include "tile/simd/scores.h"

namespace foveal::cpu {

/// What dropout multiplies each weight by.
template <class V>
FOVEAL_INLINE typename V::Floats dropout_factors(const Dropout& dropout, typename V::Words draws) {
  return draws >= dropout.drop_below ? V::splat(dropout.kept_factor) : typename V::Floats{};
}

template <class V>
void drop(float* weights, i32 keys, i32 queries, const Dropout& given) {
  using Words = typename V::Words;
  const Dropout dropout = given;
  for (i32 key = 0; key < keys; ++key, weights += kPanelWidth<V>) {
    const u32 hashed = portable::dropout_key(static_cast<u32>(dropout.first_key + key));
    for (i32 query = 0; query < queries; query += V::kLanes) {
      const portable::DropoutRow<Words> rows{read<Words>(dropout.first + query),
                                             read<Words>(dropout.second + query)};
      write(weights + query, read<typename V::Floats>(weights + query) *
                                 dropout_factors<V>(dropout, dropout_draw(rows, hashed)));
    }
  }
}

template <class V>
void dot_rows(const float* a, const float* b, i64 pitch, i32 rows, i32 length, float* to) {
  using Floats = typename V::Floats;
  for (i32 row = 0; row < rows; ++row, a += pitch, b += pitch) {
    Floats sum{};
    for (i32 at = 0; at < length; at += V::kLanes) {
      sum = V::fma(read<Floats>(a + at), read<Floats>(b + at), sum);
    }
    to[row] = V::sum_each(sum, sum, sum, sum)[0];
  }
}

template <class V>
void adjust_with_slopes(float* scores, i32 rows, float softcap, const float* bias, i64 bias_pitch,
                        float* slopes) {
  using Floats = typename V::Floats;
  const portable::ScoreRule<VectorMath<V>> rule{
      {.softcap = softcap > 0}, softcap, softcap > 0 ? 1 / softcap : 0};
  for (i64 row = 0; row < rows; ++row) {
    for (i64 key = 0; key < kPanelWidth<V>; key += V::kLanes) {
      const i64 at = row * kPanelWidth<V> + key;
      const Floats capped = rule.score({}, read<Floats>(scores + at), Floats{});
      if (slopes != nullptr) write(slopes + at, portable::cap_slope(capped, rule.inverse_cap));
      write(scores + at,
            bias != nullptr ? capped + read<Floats>(bias + row * bias_pitch + key) : capped);
    }
  }
}

template <class V, bool kPlain>
void differentiate_as(const GradientStep step) {
  using Floats = typename V::Floats;
  using Words = typename V::Words;
  constexpr i32 kVectors = V::kTileVectors;
  const Dropout& dropout = step.dropout;
  Words keys[kVectors];
  FOVEAL_UNROLL for (i32 v = 0; v < kVectors; ++v) {
    keys[v] =
        portable::dropout_key((Words)(lane_numbers<V>() + (dropout.first_key + v * V::kLanes)));
  }
  for (i64 row = 0; row < step.rows; ++row) {
    const portable::RowGradient terms = step.terms[row];
    const i64 first = row * kPanelWidth<V>;
    Floats weights[kVectors];
    FOVEAL_UNROLL for (i32 v = 0; v < kVectors; ++v) {
      weights[v] = weight_exponent(terms, read<Floats>(step.scores + first + v * V::kLanes));
    }
    exp2_each<V>(weights, portable::kLog2E);
    FOVEAL_UNROLL for (i32 v = 0; v < kVectors; ++v) {
      const i64 at = first + v * V::kLanes;
      const Floats weight = weights[v] * terms.factor;
      Floats kept = V::splat(1);
      if (!kPlain && dropout.drop_below != 0) {
        const portable::DropoutRow<u32> hashed{dropout.first[row], dropout.second[row]};
        kept = dropout_factors<V>(dropout, dropout_draw(hashed, keys[v]));
      }
      Floats gradient = score_gradient(terms, weight, read<Floats>(step.pulls + at) * kept);
      if (!kPlain && step.slopes != nullptr) gradient *= read<Floats>(step.slopes + at);
      write(step.scores + at, weight * kept);
      write(step.pulls + at, gradient);
      write(step.copy + row * step.copy_pitch + v * V::kLanes, gradient);
    }
  }
}

template <class V>
void differentiate(const GradientStep& step) {
  const bool plain = step.slopes == nullptr && step.dropout.drop_below == 0;
  plain ? differentiate_as<V, true>(step) : differentiate_as<V, false>(step);
}

}  // namespace foveal::cpu
