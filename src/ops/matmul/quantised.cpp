#include "ops/matmul/quantised.h"

#include "ops/matmul/weights.h"

namespace foveal::core {
namespace {

using portable::ceil_div;
using portable::Packing;

constexpr int kBlockShift = 7;
constexpr int kSmallestGroupShift = 5;

std::int64_t blocks_in(std::int64_t size, int shift) {
  return ceil_div(size, std::int64_t{1} << shift);
}

}  // namespace

portable::ScaleBlocks check_scale(const Checks& check, Named scale, Named operand) {
  const TensorView& view = scale.view;
  portable::ScaleBlocks blocks;
  check.floating(scale);
  if (!view || view.rank == 0) return blocks;
  bool fits = view.rank == operand.view.rank;
  for (int axis = 0; fits && axis < view.rank; ++axis) {
    const std::int64_t size = view.shape[axis];
    const std::int64_t whole = operand.view.shape[axis];
    if (size == 1 || size == whole) continue;
    fits = axis >= view.rank - 2 && size == blocks_in(whole, kBlockShift);
    (axis == view.rank - 1 ? blocks.column_shift : blocks.row_shift) = kBlockShift;
  }
  if (!fits) {
    check.fail(scale.name, " has shape ", view.sizes(), "; expected a number, or the axes of ",
               operand.name, " = ", operand.view.sizes(), ", each of that size, of size 1 or, for ",
               "the last two, with one entry for each block of 128");
  }
  return blocks;
}

portable::ScaleBlocks check_weight_scales(const Checks& check, Named scales, Named zeros,
                                          Shape weights) {
  const TensorView& view = scales.view;
  check.floating(scales);
  const int rank = static_cast<int>(weights.size());
  bool fits = view.rank == rank && view.shape[rank - 1] == weights[rank - 1];
  for (int axis = 0; fits && axis < rank - 2; ++axis) fits = view.shape[axis] == weights[axis];
  for (int shift = kBlockShift; fits && shift >= kSmallestGroupShift; --shift) {
    const std::int64_t groups = view.shape[rank - 2];
    if (groups != 1 && groups != blocks_in(weights[rank - 2], shift)) continue;
    check.shape(zeros, view.sizes(), "that of the scales");
    return {.row_shift = shift};
  }
  check.fail(scales.name, " has shape ", view.sizes(), "; expected [k / group, n] for weights of ",
             std::span<const std::int64_t>(weights), ", with a group of 32, 64, 128 or k");
}

TensorView unpacked_view(const Checks& check, Named codes, Named scales, std::int32_t version) {
  if (version != Packing::kVersion) {
    check.fail(codes.name, " is packed in version ", version, "; this release reads version ",
               Packing::kVersion);
  }
  check.required(scales);
  check.view(scales);
  check.dtype(codes, {DType::i32});
  TensorView view = codes.view;
  const int strips = --view.rank - 2;
  const std::int64_t n = scales.view.rank > 0 ? scales.view.shape[scales.view.rank - 1] : -1;
  if (strips < 0 || view.shape[view.rank] != Packing::kWords ||
      view.shape[strips] != ceil_div<std::int64_t>(n, Packing::kColumns)) {
    check.fail(codes.name, " has shape ", codes.view.sizes(), "; expected what pack_weights gives ",
               "with scales of ", scales.view.sizes(), ": [n / 16, k / 32, 64]");
  }
  if (view.strides[view.rank] != 1 && codes.view.elements() > 0) {
    check.fail(codes.name, "'s last axis has stride ", view.strides[view.rank], "; expected 1");
  }
  view = view.transposed(strips, strips + 1);
  view.shape[strips] *= Packing::kRows;
  view.shape[strips + 1] = n;
  return view;
}

}  // namespace foveal::core
