#include "runtime/cuda/tensor_map.h"

#include <bit>
#include <span>

#include "base/text.h"
#include "runtime/cuda/driver.h"

namespace foveal::cuda {
namespace {

/// The CUtensorMapDataType of unsigned integers of that size: a copy needs to know no more.
int element_code(int bytes) { return bytes / 2; }

/// The driver numbers a choice of 0, `least`, 2 * `least` or 4 * `least` bytes from 0 to 3.
int size_code(int bytes, int least) {
  return static_cast<int>(std::bit_width(static_cast<unsigned>(bytes / least)));
}

}  // namespace

portable::TensorMap encode_tensor_map(const TensorMapLayout& layout, const void* data) {
  constexpr int kMaxRank = TensorMapLayout::kMaxRank;
  std::array<std::uint64_t, kMaxRank> extents{};
  std::array<std::uint64_t, kMaxRank> stride_bytes{};
  std::array<std::uint32_t, kMaxRank> box{};
  constexpr std::array<std::uint32_t, kMaxRank> kSteps{1, 1, 1, 1, 1};
  for (int axis = 0; axis < layout.rank; ++axis) {
    extents[axis] = layout.extents[axis];
    stride_bytes[axis] = extents[axis] == 1 ? 16 : layout.strides[axis] * layout.element_bytes;
    box[axis] = layout.box[axis];
  }
  portable::TensorMap map;
  const Result result = driver().encode_tensor_map(
      &map, element_code(layout.element_bytes), layout.rank, data, extents.data(), &stride_bytes[1],
      box.data(), kSteps.data(), /*interleave=*/0, size_code(layout.swizzle_bytes, 32),
      size_code(layout.l2_promotion_bytes, 64), /*fill=*/0);
  if (result != Result::success) {
    std::array<std::int64_t, kMaxRank> wide_box{};
    std::copy(box.begin(), box.end(), wide_box.begin());
    const auto axes = [&](const auto& values) { return std::span(values).first(layout.rank); };
    fail(result, core::join("describe an array of extents ", axes(layout.extents), " and strides ",
                            axes(layout.strides), " in boxes of ", axes(wide_box))
                     .c_str());
  }
  return map;
}

}  // namespace foveal::cuda
