#include "base/checks.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/overlap.h"

namespace foveal::core {
namespace {

/// Far above any memory, and low enough that sums of a few such offsets in bytes fit 64 bits.
constexpr std::int64_t kMaxElements = std::int64_t{1} << 56;

bool fits(std::int64_t a, std::int64_t b, std::int64_t& product) {
  return !__builtin_mul_overflow(a, b, &product) && product <= kMaxElements &&
         product >= -kMaxElements;
}

}  // namespace

void Checks::view(Named array) const {
  const auto& [name, view] = array;
  if (!view) return;
  if (view.dtype < DType::none || static_cast<int>(view.dtype) >= internal::kDTypeCount) {
    fail<InvalidType>(name, " has an unknown dtype");
  }
  if (view.device.kind < DeviceKind::cpu || view.device.kind > DeviceKind::hip ||
      view.device.index < 0) {
    fail(name, " is on an unknown device");
  }
  if (view.rank < 0 || view.rank > TensorView::kMaxRank) {
    fail(name, " has ", view.rank, " axes; the limit is ", TensorView::kMaxRank);
  }
  std::int64_t elements = 1;
  std::int64_t span = 0;
  for (int axis = 0; axis < view.rank; ++axis) {
    const std::int64_t size = view.shape[axis];
    if (size < 0) fail(name, " has shape ", view.sizes(), "; expected no negative size");
    if (size == 0) continue;
    std::int64_t reach = 0;
    if (!fits(elements, size, elements) || !fits(size - 1, view.strides[axis], reach) ||
        (span += std::abs(reach)) > kMaxElements) {
      fail(name, " is too large: with shape ", view.sizes(), " its size or its offsets pass 2^56");
    }
  }
  if ((reinterpret_cast<std::uintptr_t>(view.data) & (size_of(view.dtype) - 1)) != 0) {
    fail(name, "'s address must be a multiple of ", size_of(view.dtype), ", its element's size");
  }
}

void Checks::views(std::span<const Named> arrays, std::size_t well_formed) const {
  for (std::size_t index = 0; index < arrays.size(); ++index) {
    const Named& array = arrays[index];
    if (!array.view) continue;
    if (index >= well_formed) view(array);
    if (array.view.device != arrays[0].view.device) {
      fail(array.name, " is on ", array.view.device, "; expected ", arrays[0].view.device,
           ", where ", arrays[0].name, " is");
    }
  }
}

void Checks::addresses(std::span<const Named> arrays) const {
  for (const auto& [name, view] : arrays) {
    if (view && view.data == nullptr && view.elements() > 0) fail(name, " has a null address");
  }
}

void Checks::wrong_dtype(Named array, std::initializer_list<DType> allowed) const {
  std::string expected;
  for (const DType* dtype = allowed.begin(); dtype != allowed.end(); ++dtype) {
    if (std::find(allowed.begin(), dtype, *dtype) != dtype) continue;
    expected += join(expected.empty() ? "" : " or ", *dtype);
  }
  fail<InvalidType>(array.name, " has dtype ", array.view.dtype, "; expected ", expected);
}

void Checks::floating(Named array) const { dtype(array, {DType::f16, DType::bf16, DType::f32}); }

void Checks::integral(Named array) const { dtype(array, {DType::i32, DType::i64}); }

void Checks::layout(Layout layout) const {
  if (layout != Layout::bshd && layout != Layout::bhsd) fail("layout is unknown");
}

void Checks::shape(Named array, Shape shape, const char* axes) const {
  if (array.view && !std::ranges::equal(array.view.sizes(), shape)) {
    fail(array.name, " has shape ", array.view.sizes(), "; expected ", axes, " = ", shape);
  }
}

TensorView Checks::broadcast(Named array, Shape shape, const char* axes) const {
  const TensorView& view = array.view;
  TensorView result = view;
  if (!view) return result;
  result.rank = static_cast<int>(shape.size());
  bool matches = view.rank <= result.rank;
  for (int axis = 0; matches && axis < result.rank; ++axis) {
    const int own = axis - (result.rank - view.rank);
    const bool stretched = own < 0 || view.shape[own] == 1;
    matches = stretched || view.shape[own] == shape[axis];
    result.shape[axis] = shape[axis];
    result.strides[axis] = stretched ? 0 : view.strides[own];
  }
  if (!matches) {
    fail(array.name, " has shape ", view.sizes(), "; expected one that broadcasts to ", axes, " = ",
         shape);
  }
  return result;
}

float Checks::finite(const char* what, double value) const {
  if (!(std::abs(value) <= std::numeric_limits<float>::max())) {
    fail(what, " is ", value, "; expected a number that is finite in float32");
  }
  return static_cast<float>(value);
}

void Checks::writable(Named output) const {
  if (output.view && may_overlap_itself(output.view)) {
    fail(output.name, " overlaps itself; expected strides that give each element its own place");
  }
}

void Checks::apart(Named output, std::span<const Named> others) const {
  if (!output.view) return;
  for (const auto& [name, view] : others) {
    if (view && &view != &output.view && may_overlap(output.view, view)) {
      fail(output.name, " overlaps ", name, "; expected separate memory");
    }
  }
}

}  // namespace foveal::core
