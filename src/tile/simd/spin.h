// The loop that measures a core's FMA peak: independent chains, and no memory.
#pragma once

#include "tile/simd/vector.h"

namespace foveal::cpu {

template <class V>
i64 spin(i64 rounds) {
  // Well over the 8 to 10 that the FMA units have in flight.
  constexpr i32 kChains = V::kRegisters * 3 / 4;
  typename V::Floats sums[kChains];
  FOVEAL_UNROLL for (i32 chain = 0; chain < kChains; ++chain) sums[chain] = V::splat(chain);
  const auto factor = V::splat(0.999F);
  for (i64 round = 0; round < rounds; ++round) {
    FOVEAL_UNROLL for (auto& sum : sums) sum = V::fma(sum, factor, factor);
  }
  FOVEAL_UNROLL for (const auto& sum : sums) {
    [[maybe_unused]] const volatile typename V::Floats kept = sum;
  }
  return rounds * kChains * V::kLanes * 2;
}

}  // namespace foveal::cpu
