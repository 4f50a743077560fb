// The head sizes that attention takes, for the adapters that must know before they call it.
#pragma once

#include <cstdint>

namespace foveal::internal {

inline constexpr std::int32_t kMaxHeadDim = 576;
inline constexpr std::int32_t kMaxValueDim = 512;

}  // namespace foveal::internal
