#pragma once

#include "base/math.h"
#include "builtins.h"

namespace foveal::cuda {

using namespace portable;

inline constexpr u32 kFullWarp = 0xFFFFFFFFU;

struct FastMath : PreciseMath {
  /// As coarse as the hardware's may be.
  static float tanh(float x) { return float_of((bits_of(tanhf(x)) + 0x1000U) & 0xFFFFE000U); }
};

template <Scalar kType>
u32 pack_pair(float low, float high) {
  u32 pair = 0;
  store(&pair, kType, 0, low);
  store(&pair, kType, 1, high);
  return pair;
}

template <Scalar kType>
float2 unpack_pair(u32 pair) {
  return {load(&pair, kType, 0), load(&pair, kType, 1)};
}

u32 pack_e4m3(float a, float b, float c, float d);

}  // namespace foveal::cuda
