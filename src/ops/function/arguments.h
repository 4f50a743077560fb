// A call's functions, as its problem holds them.
#pragma once

#include "base/integers.h"

namespace foveal::core {
class Program;
}

namespace foveal::portable {

inline constexpr i32 kMostCaptured = 8;
inline constexpr i32 kMostCapturedAxes = 4;

/// An array that a function reads. Its dtype and rank are part of the function.
struct Captured {
  const void* data = nullptr;
  i64 strides[kMostCapturedAxes] = {};
  i32 sizes[kMostCapturedAxes] = {};  ///< Each axis that it has is at least 1 long.
};

struct FunctionRef {
  const core::Program* program = nullptr;  ///< For the host. In a plan's key, `digest` stands in.
  u64 digest[2] = {};

  FOVEAL_INLINE constexpr explicit operator bool() const { return program != nullptr; }
};

struct Functions {
  FunctionRef score_mod, mask_mod;
  i64 first_mask_array = 0;  ///< Those before it are score_mod's.
  Captured arrays[kMostCaptured];

  FOVEAL_INLINE constexpr explicit operator bool() const { return score_mod || mask_mod; }
};

}  // namespace foveal::portable
