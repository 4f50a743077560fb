// The functions that the shared rules are written in. A kernel hands the rules this type, or one
// with the same members that is faster or works on vectors.
#pragma once

#include "base/convert.h"

#ifdef __CUDACC__
#define FOVEAL_LIBM(name) name
#else
#define FOVEAL_LIBM(name) __builtin_##name
#endif

namespace foveal::portable {

struct PreciseMath {
  FOVEAL_INLINE static float abs(float x) { return FOVEAL_LIBM(fabsf)(x); }
  FOVEAL_INLINE static float max(float a, float b) { return FOVEAL_LIBM(fmaxf)(a, b); }
  FOVEAL_INLINE static float exp2(float x) { return FOVEAL_LIBM(exp2f)(x); }
  FOVEAL_INLINE static float log2(float x) { return FOVEAL_LIBM(log2f)(x); }
  FOVEAL_INLINE static float tanh(float x) { return FOVEAL_LIBM(tanhf)(x); }
  FOVEAL_INLINE static float reciprocal(float x) { return 1 / x; }
};

}  // namespace foveal::portable
