#include "foveal/tensor.h"

#include <algorithm>
#include <utility>

#include "base/integers.h"
#include "base/text.h"

namespace foveal {

static_assert(static_cast<int>(DType::e5m2) == static_cast<int>(portable::Scalar::e5m2));

std::size_t size_of(DType dtype) {
  return static_cast<std::size_t>(portable::bytes_of(static_cast<portable::Scalar>(dtype)));
}

std::string_view to_string(DType dtype) {
  static constexpr std::array<std::string_view, internal::kDTypeCount> kNames = {
      "none", "float16", "bfloat16", "float32", "float64",    "float8_e4m3fn",
      "int8", "int32",   "int64",    "bool",    "float8_e5m2"};
  const auto index = static_cast<std::size_t>(dtype);
  return index < kNames.size() ? kNames[index] : "unknown";
}

std::string to_string(Device device) {
  switch (device.kind) {
    case DeviceKind::cpu:
      return "cpu";
    case DeviceKind::cuda:
      return core::join("cuda:", device.index);
    case DeviceKind::sycl:
      return core::join("sycl:", device.index);
    case DeviceKind::hip:
      return core::join("hip:", device.index);
  }
  return "unknown";
}

TensorView TensorView::row_major(const void* data, DType dtype, std::span<const std::int64_t> shape,
                                 Device device) {
  if (shape.size() > kMaxRank) {
    throw InvalidArgument(
        core::join("TensorView: the shape has ", shape.size(), " axes; the limit is ", kMaxRank));
  }
  TensorView view;
  view.data = const_cast<void*>(data);
  view.dtype = dtype;
  view.device = device;
  view.rank = static_cast<int>(shape.size());
  std::int64_t stride = 1;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    view.shape[axis] = shape[axis];
    view.strides[axis] = stride;
    if (__builtin_mul_overflow(stride, std::max<std::int64_t>(shape[axis], 1), &stride)) {
      throw InvalidArgument(core::join("the product of the shape ", shape, " overflows 64 bits"));
    }
  }
  return view;
}

TensorView::TensorView(const void* data, DType dtype, std::initializer_list<std::int64_t> shape,
                       Device device)
    : TensorView(row_major(data, dtype, {shape.begin(), shape.size()}, device)) {}

TensorView::TensorView(const void* data, DType dtype, std::initializer_list<std::int64_t> shape,
                       std::initializer_list<std::int64_t> strides, Device device)
    : TensorView(data, dtype, shape, device) {
  if (strides.size() != shape.size()) {
    throw InvalidArgument(core::join("TensorView: got ", strides.size(), " strides for a shape of ",
                                     shape.size(), " axes"));
  }
  std::ranges::copy(strides, this->strides.begin());
}

std::int64_t TensorView::elements() const {
  std::uint64_t product = 1;  // Unsigned: an empty view's other axes may multiply to anything.
  for (int axis = 0; axis < rank; ++axis) product *= static_cast<std::uint64_t>(shape[axis]);
  return static_cast<std::int64_t>(product);
}

bool TensorView::is_row_major() const {
  if (elements() == 0) return true;
  std::int64_t stride = 1;
  for (int axis = rank - 1; axis >= 0; stride *= shape[axis--]) {
    if (shape[axis] > 1 && strides[axis] != stride) return false;
  }
  return true;
}

TensorView TensorView::transposed(int axis_a, int axis_b) const {
  if (std::min(axis_a, axis_b) < 0 || std::max(axis_a, axis_b) >= rank) {
    throw InvalidArgument(core::join("TensorView::transposed: axes ", axis_a, " and ", axis_b,
                                     " must lie in [0, ", rank, ")"));
  }
  TensorView view = *this;
  std::swap(view.shape[axis_a], view.shape[axis_b]);
  std::swap(view.strides[axis_a], view.strides[axis_b]);
  return view;
}

}  // namespace foveal
