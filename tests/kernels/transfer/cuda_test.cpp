#include <gtest/gtest.h>

#include "kernels/transfer/cuda/launch.h"
#include "support/cuda_compile.h"

namespace foveal::cuda {
namespace {

using portable::Rescale;
using portable::Scalar;
using testing::compile_cleanly;

TEST(CacheKernels, TransfersCompileCleanly) {
  FOVEAL_SKIP_WITHOUT_NVRTC();
  compile_cleanly(transfer_source({Scalar::bf16, Scalar::bf16, Scalar::bf16, 8, 4, 0, 1}, 0), 90);
  compile_cleanly(
      transfer_source(
          {Scalar::f16, Scalar::e4m3, Scalar::none, 8, 4, 1, 0, 1, Rescale::in_registers}, 64),
      90);
  compile_cleanly(transfer_source({Scalar::f64, Scalar::f64, Scalar::none, 1, 2, 1}, 0), 80);
  compile_cleanly(
      transfer_source({Scalar::i8, Scalar::i8, Scalar::none, 8, 1, 0, 1, 1, Rescale::two_passes},
                      400),
      80);
}

TEST(CacheKernels, MergeCompilesCleanly) {
  FOVEAL_SKIP_WITHOUT_NVRTC();
  compile_cleanly(merge_source({8}), 80);
}

}  // namespace
}  // namespace foveal::cuda
