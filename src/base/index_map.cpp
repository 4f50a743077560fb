#include "foveal/internal/index_map.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/text.h"

namespace foveal::internal {
namespace {

using Axis = IndexMap::Axis;
using Mode = IndexMap::Mode;

Extent size_of(const Axis& axis) {
  Extent size = 1;
  for (const Mode& mode : axis) size = size * mode.size;
  return size;
}

Axis coalesced(const Axis& axis) {
  if (size_of(axis) == 0) return {{0, 0}};
  Axis result;
  for (const Mode& mode : axis) {
    if (mode.size == 1) continue;
    if (!result.empty() && result.back().stride == mode.size * mode.stride) {
      result.back() = {result.back().size * mode.size, mode.stride};
    } else {
      result.push_back(mode);
    }
  }
  return result;
}

/// Takes modes of `size` elements in all from the inner end of `modes`, cutting one if need be.
std::optional<Axis> take_inner(Axis& modes, Extent size) {
  Axis taken;
  while (size != 1) {
    if (modes.empty()) return std::nullopt;
    Mode& last = modes.back();
    if (const auto still_wanted = size.over(last.size)) {
      taken.insert(taken.begin(), last);
      modes.pop_back();
      size = *still_wanted;
    } else if (const auto left_over = last.size.over(size)) {
      taken.insert(taken.begin(), {size, last.stride});
      last = {*left_over, last.stride * size};
      size = 1;
    } else {
      return std::nullopt;
    }
  }
  return taken;
}

std::optional<Extent> sum(const Extent& a, const Extent& b) {
  if (a == 0) return b;
  if (b == 0) return a;
  std::int64_t coefficient = 0;
  if (a.symbols() != b.symbols() ||
      __builtin_add_overflow(a.coefficient(), b.coefficient(), &coefficient)) {
    return std::nullopt;
  }
  return Extent(coefficient, a.symbols());
}

void check_axis(int axis, std::size_t rank) {
  if (axis < 0 || std::cmp_greater_equal(axis, rank)) {
    throw InvalidArgument(core::join("index map: axis must be below ", rank, ", but is ", axis));
  }
}

}  // namespace

IndexMap::IndexMap(const Shape& shape) : source_elements_(1), axes_(shape.size()) {
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    axes_[axis] = coalesced({{shape[axis], source_elements_}});
    source_elements_ = source_elements_ * shape[axis];
  }
}

IndexMap::IndexMap(Extent source_elements, Extent offset, const std::vector<Axis>& axes)
    : source_elements_(std::move(source_elements)), offset_(std::move(offset)) {
  for (const Axis& axis : axes) axes_.push_back(coalesced(axis));
}

IndexMap::Shape IndexMap::shape() const {
  Shape shape;
  for (const Axis& axis : axes_) shape.push_back(size_of(axis));
  return shape;
}

IndexMap IndexMap::transposed(const std::vector<int>& order) const {
  std::vector<int> identity(axes_.size());
  std::iota(identity.begin(), identity.end(), 0);
  if (!std::is_permutation(order.begin(), order.end(), identity.begin(), identity.end())) {
    throw InvalidArgument(
        core::join("index map: order must be a permutation of ", axes_.size(), " axes"));
  }
  std::vector<Axis> axes;
  axes.reserve(order.size());
  for (const int axis : order) axes.push_back(axes_[axis]);
  return {source_elements_, offset_, axes};
}

std::optional<IndexMap> IndexMap::reshaped(const Shape& shape) const {
  if (shape == this->shape()) return *this;
  Axis modes;
  for (const Axis& axis : axes_) modes.insert(modes.end(), axis.begin(), axis.end());
  modes = coalesced(modes);
  if (size_of(modes) == 0) return std::nullopt;

  std::vector<Axis> axes(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    auto taken = take_inner(modes, shape[axis]);
    if (!taken) return std::nullopt;
    axes[axis] = std::move(*taken);
  }
  if (!modes.empty()) return std::nullopt;
  return IndexMap(source_elements_, offset_, axes);
}

std::optional<IndexMap> IndexMap::broadcast(const Shape& shape) const {
  if (shape.size() < axes_.size()) return std::nullopt;
  std::vector<Axis> axes(shape.size() - axes_.size());
  axes.insert(axes.end(), axes_.begin(), axes_.end());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (axes[axis].empty()) axes[axis] = {{shape[axis], 0}};
    if (size_of(axes[axis]) != shape[axis]) return std::nullopt;
  }
  return IndexMap(source_elements_, offset_, axes);
}

std::optional<IndexMap> IndexMap::sliced(int axis, std::int64_t start, std::int64_t count) const {
  check_axis(axis, axes_.size());
  if (start < 0 || count < 1) return std::nullopt;
  const Extent size = size_of(axes_[axis]);
  if (!size.symbols().empty() || start > size.coefficient() - count) return std::nullopt;
  if (count == size.coefficient()) return *this;
  if (axes_[axis].size() != 1) return std::nullopt;

  std::vector<Axis> axes = axes_;
  Mode& mode = axes[axis].front();
  mode.size = count;
  const auto offset = sum(offset_, mode.stride * start);
  if (!offset) return std::nullopt;
  return IndexMap(source_elements_, *offset, axes);
}

IndexMap IndexMap::unrepeated(int axis) const {
  check_axis(axis, axes_.size());
  std::vector<Axis> axes = axes_;
  if (!axes[axis].empty() && axes[axis].back().stride == 0) axes[axis].pop_back();
  return {source_elements_, offset_, axes};
}

std::optional<IndexMap::Recipe> IndexMap::recipe() const {
  Axis moving;
  for (const Axis& axis : axes_) {
    for (const Mode& mode : axis) {
      if (mode.stride != 0) moving.push_back(mode);
    }
  }
  // In a row-major source, each axis's stride is the product of the sizes inside it.
  Recipe recipe{Shape(moving.size()), std::vector<int>(moving.size())};
  Extent covered = 1;
  for (std::size_t place = moving.size(); place-- > 0;) {
    const auto next = std::find_if(moving.begin(), moving.end(),
                                   [&](const Mode& mode) { return mode.stride == covered; });
    if (next == moving.end()) return std::nullopt;
    recipe.split[place] = next->size;
    recipe.order[next - moving.begin()] = static_cast<int>(place);
    covered = covered * next->size;
  }
  if (offset_ != 0 || covered != source_elements_) return std::nullopt;
  return recipe;
}

IndexMap IndexMap::bound(std::span<const std::int64_t> sizes) const {
  std::vector<Axis> axes = axes_;
  std::optional<Extent> last = offset_.evaluate(sizes);
  Extent elements = 1;
  for (Axis& axis : axes) {
    for (Mode& mode : axis) {
      mode = {mode.size.evaluate(sizes), mode.stride.evaluate(sizes)};
      elements = elements * mode.size;
      if (last && mode.size != 0) last = sum(*last, mode.stride * (mode.size.coefficient() - 1));
    }
  }
  const bool empty = elements == 0;
  IndexMap result(source_elements_.evaluate(sizes), empty ? 0 : offset_.evaluate(sizes), axes);
  if (!empty && (!last || last->coefficient() >= result.source_elements_.coefficient())) {
    throw InvalidArgument(core::join("index map: ", to_string(result), " leaves its source"));
  }
  return result;
}

std::optional<std::vector<Axis>> IndexMap::aligned(std::vector<Axis> axes) {
  std::vector<Axis> result(axes.size());
  const auto is_empty = [](const Axis& axis) { return axis.empty(); };
  while (std::none_of(axes.begin(), axes.end(), is_empty) && !axes.empty()) {
    Extent smallest = axes.front().back().size;
    for (const Axis& axis : axes) {
      if (smallest.over(axis.back().size)) smallest = axis.back().size;
    }
    if (smallest == 1) throw InvalidArgument("index map: an axis may have no mode of size 1");
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const auto taken = take_inner(axes[i], smallest);
      if (!taken || taken->size() != 1) return std::nullopt;
      result[i].insert(result[i].begin(), taken->front());
    }
  }
  if (!std::all_of(axes.begin(), axes.end(), is_empty)) return std::nullopt;
  return result;
}

}  // namespace foveal::internal
