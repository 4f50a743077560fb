// Non-owning, strided views of arrays on any device.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "foveal/error.h"

namespace foveal {

enum class DType : std::int32_t { none, f16, bf16, f32, f64, e4m3, i8, i32, i64, boolean, e5m2 };

namespace internal {
inline constexpr int kDTypeCount = static_cast<int>(DType::e5m2) + 1;
}

FOVEAL_API std::size_t size_of(DType dtype);
FOVEAL_API std::string_view to_string(DType dtype);

enum class DeviceKind : std::int32_t { cpu, cuda, sycl, hip };

struct Device {
  DeviceKind kind = DeviceKind::cpu;
  std::int32_t index = 0;

  friend bool operator==(const Device&, const Device&) = default;
};

FOVEAL_API std::string to_string(Device device);

/// Strides count elements, and may be zero or negative. A default view stands for "not given".
struct FOVEAL_API TensorView {
  static constexpr int kMaxRank = 8;

  void* data = nullptr;
  DType dtype = DType::none;
  Device device;
  int rank = 0;
  std::array<std::int64_t, kMaxRank> shape{};
  std::array<std::int64_t, kMaxRank> strides{};

  TensorView() = default;
  /// A row-major array. Only the views that an operation names as outputs are written.
  TensorView(const void* data, DType dtype, std::initializer_list<std::int64_t> shape,
             Device device = {});
  TensorView(const void* data, DType dtype, std::initializer_list<std::int64_t> shape,
             std::initializer_list<std::int64_t> strides, Device device = {});

  [[nodiscard]] static TensorView row_major(const void* data, DType dtype,
                                            std::span<const std::int64_t> shape,
                                            Device device = {});

  explicit operator bool() const { return dtype != DType::none; }
  /// The first `rank` entries of `shape`.
  [[nodiscard]] std::span<const std::int64_t> sizes() const {
    return {shape.data(), static_cast<std::size_t>(rank)};
  }
  [[nodiscard]] std::int64_t elements() const;
  [[nodiscard]] bool is_row_major() const;
  [[nodiscard]] TensorView transposed(int axis_a, int axis_b) const;
};

}  // namespace foveal
