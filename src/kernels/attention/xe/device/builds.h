// The attention kernel's builds. Those of each dtype are compiled from a source of their own.
#pragma once

#include <array>

#include "runtime/sycl/device/launch.h"

namespace foveal::oneapi::xe {

template <Scalar kStored>
inline constexpr auto kAttentionBuilds = [] {
  constexpr bool kHasBlocks = bytes_of(kStored) == 2;
  std::array<XeAttentionBuild, std::size(kXeHeadSizes) * (kHasBlocks ? 3 : 1)> builds;
  auto next = builds.begin();
  for (const i32 channels : kXeHeadSizes) {
    *next++ = {kStored, channels, XeLoads::rows};
    if (!kHasBlocks) continue;
    for (const bool only_scales : {false, true}) {
      *next++ = {kStored, channels, XeLoads::blocks, only_scales};
    }
  }
  return builds;
}();

template <Scalar kStored>
void launch_build(sycl::queue& queue, const XeAttentionParams& params);

}  // namespace foveal::oneapi::xe
