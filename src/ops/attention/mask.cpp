#include "ops/attention/mask.h"

#include <array>

#include "base/views.h"
#include "foveal/mask.h"

namespace foveal::core {
namespace {

constexpr Checks kPrepare("prepare_mask");

Axes mask_axes(const TensorView& mask) {
  return {mask.rank - 4, mask.rank - 3, mask.rank - 2, mask.rank - 1};
}

/// An axis that a view was broadcast along holds one value.
std::int64_t distinct_on(const TensorView& view, int axis) {
  return stride_on(view, axis) == 0 ? std::min<std::int64_t>(size_on(view, axis), 1)
                                    : view.shape[axis];
}

}  // namespace

TensorView blocks_of(const Checks& check, const TensorView& mask) {
  const Named named{"mask", mask};
  check.required(named);
  check.view(named);
  check.dtype(named, {DType::boolean, DType::f16, DType::bf16, DType::f32});
  if (mask.rank > 4) check.rank(named, 4, "at most [batch, heads, q_len, kv_len]");
  std::array<std::int64_t, 4> shape{};
  for (int axis = 0; axis < mask.rank; ++axis) {
    shape[axis] = distinct_on(mask, axis);
    if (axis < mask.rank - 2) continue;
    shape[axis] = portable::ceil_div(
        check.bounded("mask's length", shape[axis], portable::kMaxLength), portable::kMaskBlock);
  }
  return TensorView::row_major(nullptr, DType::i8, std::span(shape).first(mask.rank), mask.device);
}

void check_blocks(const Checks& check, const TensorView& mask, Named blocks) {
  check.dtype(blocks, {DType::i8});
  check.shape(blocks, blocks_of(check, mask).sizes(), "that of the mask's blocks");
}

portable::MaskScan validate_mask_scan(const TensorView& mask, const TensorView& blocks) {
  const std::array<Named, 2> arrays{{{"mask", mask}, {"blocks", blocks}}};
  kPrepare.required(arrays[1]);
  kPrepare.views(arrays);
  check_blocks(kPrepare, mask, arrays[1]);
  if (!blocks.is_row_major()) kPrepare.fail("blocks must be contiguous");
  kPrepare.addresses(arrays);
  kPrepare.apart(arrays[1], arrays);
  const Axes axes = mask_axes(mask);
  return {to_array(mask, axes),
          static_cast<portable::u8*>(blocks.data),
          blocks.elements(),
          distinct_on(mask, axes.head),
          static_cast<std::int32_t>(distinct_on(mask, axes.seq)),
          static_cast<std::int32_t>(distinct_on(mask, axes.dim))};
}

}  // namespace foveal::core

namespace foveal {

TensorView mask_blocks_result(const TensorView& mask) {
  return core::blocks_of(core::kPrepare, mask);
}

}  // namespace foveal
