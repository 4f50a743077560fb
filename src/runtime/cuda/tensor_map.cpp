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

bool loads_by_rows(const portable::Array& array) {
  const auto fits = [&](std::int64_t stride) {
    const std::int64_t bytes = stride * portable::bytes_of(array.dtype);
    return bytes >= 0 && bytes % 16 == 0 && bytes < (std::int64_t{1} << 40);
  };
  return array.alignment == 16 && array.dim == 1 && fits(array.seq) && fits(array.head) &&
         fits(array.batch);
}

TensorMapLayout layout_of(const portable::TileShape& tile, std::int64_t inner_extent,
                          const std::array<Axis, 3>& outer) {
  TensorMapLayout layout{.element_bytes = portable::bytes_of(tile.dtype), .rank = 4};
  layout.extents[0] = inner_extent;
  layout.box[0] = tile.panel_columns();
  for (std::size_t i = 0; i < outer.size(); ++i) {
    layout.extents[i + 1] = outer[i].extent;
    layout.strides[i + 1] = outer[i].stride;
    layout.box[i + 1] = outer[i].box;
  }
  return layout;
}

portable::PanelMaps panel_maps(TensorMapLayout layout, const portable::TileShape& tile,
                               const portable::Array& array) {
  portable::PanelMaps maps{};
  if (tile.reads_whole_map()) maps.whole = encode_tensor_map(layout, array.data);
  layout.box[0] = tile.last_panel_columns();
  if (tile.reads_last_map()) maps.last = encode_tensor_map(layout, array.data);
  return maps;
}

}  // namespace foveal::cuda
