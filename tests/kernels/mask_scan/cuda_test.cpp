#include "kernels/mask_scan/cuda/launch.h"

#include <gtest/gtest.h>

#include "support/cuda_compile.h"

namespace foveal::cuda {
namespace {

TEST(MaskScan, CompilesCleanly) {
  FOVEAL_SKIP_WITHOUT_NVRTC();
  EXPECT_FALSE(testing::compile_cleanly(mask_scan_source(), 80).cubin.empty());
}

}  // namespace
}  // namespace foveal::cuda
