// The part of a mask that only limits the distance from a query to a key, as causal and a window
// do. Kernels have a faster way with those than a function.
#pragma once

#include "ops/function/program.h"

namespace foveal::core {

struct BandAndRest {
  Band band;
  std::vector<int> rest;  ///< The instructions that must be true as well.
};

/// Of a program with a boolean result.
BandAndRest find_band(const Program& program);

}  // namespace foveal::core
