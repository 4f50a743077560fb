// A field that a later release adds must not even cause a warning in code that leaves it out.
#pragma GCC diagnostic error "-Wmissing-field-initializers"

#include <gtest/gtest.h>

#include "foveal/kv_cache.h"
#include "foveal/matmul.h"

namespace foveal {
namespace {

TEST(Structs, AnyFieldMayBeLeftOut) {
  const TensorView x(nullptr, DType::f32, {1});
  EXPECT_FALSE(AttentionArgs{.q = x}.mask_blocks);
  EXPECT_FALSE(AttentionOptions{.layout = Layout::bhsd}.scale);
  EXPECT_FALSE(Window{.left = 1}.right);
  EXPECT_FALSE(MatmulArgs{.a = x}.bias);
  EXPECT_FALSE(MatmulOptions{.alpha = 2}.plan.tile);
  EXPECT_FALSE(Int4Weights{.codes = x}.zeros);
  EXPECT_FALSE(PlanOptions{.schedule = Schedule::split_k}.splits);
  EXPECT_FALSE(DeviceModel{.compute_units = 1}.fitted);
  EXPECT_FALSE(Context{.workspace_bytes = 1}.allocator);
  EXPECT_FALSE(YarnScaling{.factor = 2}.magnitude);
  EXPECT_FALSE(Rope{.interleaved = true}.cos);
  EXPECT_FALSE(MoveArgs{.slots = x}.old_positions);
  EXPECT_FALSE(AppendArgs{.k = x}.positions);
  EXPECT_FALSE(KVCacheConfig{.pages = 1}.max_length);
}

}  // namespace
}  // namespace foveal
