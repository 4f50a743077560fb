// From checked views to the arrays that kernels read.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/arrays.h"
#include "foveal/attention.h"

namespace foveal::core {

/// Which axis of a view holds each of an Array's; -1 where none does.
struct Axes {
  int batch = -1;
  int head = -1;
  int seq = -1;
  int dim = -1;
};

/// Of q, k, v or a result. Packed arrays are [tokens, heads, dim] under either layout.
constexpr Axes axes_of(Layout layout, bool packed) {
  if (packed) return {-1, 1, 0, 2};
  return layout == Layout::bshd ? Axes{0, 2, 1, 3} : Axes{0, 1, 2, 3};
}

constexpr Axes lse_axes(bool packed) { return packed ? Axes{-1, 0, 1} : Axes{0, 1, 2}; }

constexpr const char* axis_names(Layout layout, bool packed) {
  if (packed) return "[tokens, heads, dim]";
  return layout == Layout::bshd ? "[batch, seq, heads, dim]" : "[batch, heads, seq, dim]";
}

/// 1 for an axis that is not there.
inline std::int64_t size_on(const TensorView& view, int axis) {
  return axis < 0 ? 1 : view.shape[axis];
}

/// 0 for an axis that is never stepped along, so that its stride cannot change a plan.
inline std::int64_t stride_on(const TensorView& view, int axis) {
  return size_on(view, axis) > 1 ? view.strides[axis] : 0;
}

/// Whether two views name the same elements in the same order.
inline bool same_elements(const TensorView& a, const TensorView& b) {
  if (a.data != b.data || a.dtype != b.dtype || a.rank != b.rank) return false;
  for (int axis = 0; axis < a.rank; ++axis) {
    if (a.shape[axis] != b.shape[axis] || stride_on(a, axis) != stride_on(b, axis)) return false;
  }
  return true;
}

/// The largest power of two, up to 16, that divides `bits`.
constexpr std::int32_t alignment_of(std::uint64_t bits) {
  return std::int32_t{1} << __builtin_ctzll(bits | 16U);
}

/// An absent view gives an absent array. A `dim` axis of size 1 counts as contiguous.
inline portable::Array to_array(const TensorView& view, Axes axes) {
  if (!view) return {};
  const auto dtype = static_cast<portable::Scalar>(view.dtype);
  // Frameworks disagree on an empty array's strides and address, and no kernel uses them.
  if (view.elements() == 0) return {.dim = 1, .dtype = dtype, .alignment = alignment_of(0)};
  return {view.data,
          stride_on(view, axes.batch),
          stride_on(view, axes.head),
          stride_on(view, axes.seq),
          axes.dim >= 0 && view.shape[axes.dim] <= 1 ? 1 : stride_on(view, axes.dim),
          dtype,
          alignment_of(reinterpret_cast<std::uintptr_t>(view.data))};
}

/// The view has one or two axes, and fewer than 2^31 columns.
inline portable::Indices to_indices(const TensorView& view) {
  if (!view) return {};
  const int columns = view.rank == 2 ? 1 : -1;
  return {view.data, stride_on(view, 0), stride_on(view, columns),
          static_cast<portable::Scalar>(view.dtype),
          static_cast<std::int32_t>(size_on(view, columns))};
}

}  // namespace foveal::core
