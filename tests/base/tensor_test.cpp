#include "foveal/tensor.h"

#include <gtest/gtest.h>

namespace foveal {
namespace {

TEST(TensorView, IsRowMajorByDefault) {
  const TensorView view(nullptr, DType::f32, {2, 3, 4});
  EXPECT_EQ(view.strides[0], 12);
  EXPECT_EQ(view.strides[1], 4);
  EXPECT_EQ(view.strides[2], 1);
  EXPECT_EQ(view.elements(), 24);
}

TEST(TensorView, TransposesShapeAndStrides) {
  const TensorView view = TensorView(nullptr, DType::f32, {2, 3, 4}).transposed(0, 2);
  EXPECT_EQ(view.shape[0], 4);
  EXPECT_EQ(view.strides[0], 1);
  EXPECT_THROW((void)view.transposed(0, 3), InvalidArgument);
}

TEST(TensorView, RefusesWhatItCannotHold) {
  EXPECT_THROW(TensorView(nullptr, DType::f32, {1, 1, 1, 1, 1, 1, 1, 1, 1}), InvalidArgument);
  EXPECT_THROW(TensorView(nullptr, DType::f32, {1L << 40, 1L << 40}), InvalidArgument);
  EXPECT_THROW(TensorView(nullptr, DType::f32, {2, 2}, {1, 2, 3}), InvalidArgument);
}

}  // namespace
}  // namespace foveal
