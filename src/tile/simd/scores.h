// Kernels that change a block of scores before its softmax: scale, cap, bias and hide.
#pragma once

#include "ops/attention/score.h"
#include "tile/simd/exponential.h"

namespace foveal::cpu {

template <class V>
struct VectorMath {
  using Floats = typename V::Floats;
  FOVEAL_INLINE static Floats abs(Floats x) { return magnitude<V>(x); }
  FOVEAL_INLINE static Floats tanh(Floats x) { return cpu::tanh<V>(x); }
};

template <class V>
void adjust(float* scores, i64 pitch, i32 rows, i32 columns, float scale, float softcap,
            const float* bias) {
  using Floats = typename V::Floats;
  const portable::ScoreRule<VectorMath<V>> rule{
      {.softcap = softcap > 0}, softcap, softcap > 0 ? 1 / softcap : 0};
  for (i64 row = 0; row < rows; ++row) {
    for (i64 at = row * pitch; at < row * pitch + columns; at += V::kLanes) {
      const Floats addend = bias != nullptr ? read<Floats>(bias + at) : Floats{};
      write(scores + at, rule.score({scale}, read<Floats>(scores + at), Floats{}, addend));
    }
  }
}

template <class V>
void hide(float* scores, i64 pitch, i32 first_key, i32 keys, i32 queries, const i32* begins,
          const i32* ends) {
  using Ints = typename V::Ints;
  for (i32 query = 0; query < queries; query += V::kLanes) {
    const Ints begin = read<Ints>(begins + query);
    const Ints end = read<Ints>(ends + query);
    float* at = scores + query;
    for (i32 key = first_key; key < first_key + keys; ++key, at += pitch) {
      const auto score = begin <= key ? read<typename V::Floats>(at) : V::splat(kMinusInfinity);
      write(at, end > key ? score : V::splat(kMinusInfinity));
    }
  }
}

template <class V>
void add_alibi(float* bias, i32 keys, float slope, i32 distance) {
  using Floats = typename V::Floats;
  for (i32 key = 0; key < keys; key += V::kLanes) {
    const Floats apart = __builtin_convertvector(lane_numbers<V>() + (distance + key), Floats);
    write(bias + key,
          portable::ScoreRule<VectorMath<V>>::with_alibi(read<Floats>(bias + key), slope, apart));
  }
}

template <class V>
BiasEffect survey(const float* bias, i64 pitch, i32 rows, i32 columns) {
  using Words = typename V::Words;
  constexpr u32 kHidden = portable::kSignBit | portable::kInfinityBits;
  Words changed{};
  Words admitted{};
  for (i32 column = 0; column < columns; column += V::kLanes) {
    const auto inside = (Words)(lane_numbers<V>() < columns - column);
    for (i32 row = 0; row < rows; ++row) {
      const auto bits = read<Words>(bias + row * pitch + column);
      changed |= bits & inside;
      admitted |= (bits ^ kHidden) & inside;
    }
  }
  u32 any_changed = 0;
  u32 any_admitted = 0;
  for (i32 lane = 0; lane < V::kLanes; ++lane) {
    any_changed |= changed[lane];
    any_admitted |= admitted[lane];
  }
  if (any_admitted == 0) return BiasEffect::hides_all;
  // Models make their masks as (1 - keep) * minimum, which is -0 for a key that is kept.
  return (any_changed & ~portable::kSignBit) == 0 ? BiasEffect::none : BiasEffect::some;
}

}  // namespace foveal::cpu
