// DLPack's types as foveal's, for the bindings.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>

#include "foveal.h"
#include "foveal/tensor.h"

namespace foveal::internal {

/// DType::none if foveal has no such type.
inline DType dtype_of(DLDataType type) {
  if (type.lanes != 1) return DType::none;
  const auto sized = [type](int bits, DType dtype) {
    return type.bits == bits ? dtype : DType::none;
  };
  switch (type.code) {
    case kDLFloat:
      return type.bits == 16 ? DType::f16 : type.bits == 32 ? DType::f32 : sized(64, DType::f64);
    case kDLInt:
      return type.bits == 8 ? DType::i8 : type.bits == 32 ? DType::i32 : sized(64, DType::i64);
    case kDLBfloat:
      return sized(16, DType::bf16);
    case kDLFloat8_e4m3fn:
      return sized(8, DType::e4m3);
    case kDLFloat8_e5m2:
      return sized(8, DType::e5m2);
    case kDLBool:
      return sized(8, DType::boolean);
    default:
      return DType::none;
  }
}

/// `title()` names the array, and is called only for an error.
template <class Title>
Device device_of(DLDevice device, const Title& title) {
  switch (device.device_type) {
    case kDLCPU:
    case kDLCUDAHost:
    case kDLROCMHost:
      return {};
    case kDLCUDA:
    case kDLCUDAManaged:
      return {DeviceKind::cuda, device.device_id};
    case kDLROCM:
      return {DeviceKind::hip, device.device_id};
    case kDLOneAPI:
      return {DeviceKind::sycl, device.device_id};
    default:
      throw InvalidArgument(title() + " is on DLPack device type " +
                            std::to_string(device.device_type) +
                            "; expected a CPU, CUDA, ROCm or oneAPI array");
  }
}

template <class Title>
TensorView view_of(const DLTensor& tensor, DType dtype, const Title& title) {
  if (tensor.ndim < 0 || tensor.ndim > TensorView::kMaxRank) {
    throw InvalidArgument(title() + " has " + std::to_string(tensor.ndim) + " axes; the limit is " +
                          std::to_string(TensorView::kMaxRank));
  }
  void* data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  const std::span shape(tensor.shape, static_cast<std::size_t>(tensor.ndim));
  TensorView view = TensorView::row_major(data, dtype, shape, device_of(tensor.device, title));
  if (tensor.strides != nullptr) std::copy_n(tensor.strides, tensor.ndim, view.strides.begin());
  return view;
}

}  // namespace foveal::internal
