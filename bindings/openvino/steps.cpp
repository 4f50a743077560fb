#include "steps.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <sstream>

#include "../shared/arrangement.h"

namespace foveal::openvino {
namespace {

using internal::IndexMap;
using Kind = Step::Kind;

/// In the order of Step::Kind.
constexpr std::array<std::string_view, 6> kStepNames{"Transpose", "Reshape", "ReshapeSpecialZero",
                                                     "Broadcast", "Squeeze", "Unsqueeze"};

Kind kind_named(std::string_view name) {
  const auto* found = std::ranges::find(kStepNames, name);
  if (found == kStepNames.end())
    refuse("attribute signature has the unknown step " + std::string(name));
  return static_cast<Kind>(found - kStepNames.begin());
}

IndexMap::Shape extents_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

/// Its numbers, unless they are found only in a run.
std::optional<Shape> operand_of(const Step& step, const Ports& inputs) {
  if (step.constant) return step.constant;
  const Port& port = inputs[step.place];
  if (port.data == nullptr && elements_of(port.shape) != 0) return std::nullopt;
  return integers_of(port);
}

std::vector<int> axes_of(const Step& step, std::size_t rank) {
  std::vector<int> axes;
  const auto count = static_cast<std::int64_t>(rank);
  for (const std::int64_t given : *step.constant) {
    const std::int64_t axis = given < 0 ? given + count : given;
    if (axis < 0 || axis >= count || std::ranges::count(axes, axis) > 0) {
      refuse(to_text(*step.constant) + " are not distinct axes below " + std::to_string(rank));
    }
    axes.push_back(static_cast<int>(axis));
  }
  return axes;
}

std::vector<int> order_of(const Step& step, std::size_t rank) {
  std::vector<int> order = axes_of(step, rank);
  if (order.empty()) {
    order.resize(rank);
    std::iota(order.rbegin(), order.rend(), 0);
  }
  if (order.size() != rank) refuse("a Transpose must name every axis");
  return order;
}

Shape reshaped(const Shape& shape, Shape pattern, bool special_zero) {
  // The axes that are copied take no part in finding the free size.
  Shape given = shape;
  Shape stated = pattern;
  auto free = pattern.end();
  for (std::size_t axis = 0; axis < pattern.size(); ++axis) {
    if (pattern[axis] == -1 && free == pattern.end()) {
      free = pattern.begin() + axis;
      stated[axis] = 1;
    } else if (pattern[axis] == 0 && special_zero && axis < shape.size()) {
      pattern[axis] = shape[axis];
      given[axis] = stated[axis] = 1;
    }
  }
  const std::int64_t elements = elements_of(given);
  const std::int64_t rest = elements_of(stated);
  if (elements == kUnknown) return pattern;
  if (free != pattern.end()) *free = rest > 0 ? elements / rest : 0;
  if (elements_of(shape) != kUnknown && elements_of(pattern) != elements_of(shape)) {
    refuse("an array of shape " + to_text(shape) + " cannot be reshaped to " + to_text(pattern));
  }
  return pattern;
}

Shape shape_after_one(Shape shape, const Step& step, const Ports& inputs) {
  const auto unknown = [&] {
    const std::int64_t rank = elements_of(inputs[step.place].shape);
    if (rank == kUnknown) refuse("the rank after a folded operation must be known");
    return Shape(rank, kUnknown);
  };
  Shape result;
  switch (step.kind) {
    case Kind::transpose:
      for (const int axis : order_of(step, shape.size())) result.push_back(shape[axis]);
      return result;
    case Kind::reshape:
    case Kind::reshape_with_special_zero: {
      std::optional<Shape> pattern = operand_of(step, inputs);
      if (!pattern) return unknown();
      return reshaped(shape, *std::move(pattern), step.kind == Kind::reshape_with_special_zero);
    }
    case Kind::broadcast: {
      std::optional<Shape> target = operand_of(step, inputs);
      if (target && std::ranges::any_of(*target, [](std::int64_t size) { return size < 0; })) {
        refuse("an array cannot be broadcast to " + to_text(*target));
      }
      return broadcast_together(std::move(shape), target ? *std::move(target) : unknown());
    }
    case Kind::squeeze: {
      std::vector<int> axes = axes_of(step, shape.size());
      std::ranges::sort(axes, std::greater());
      for (const int axis : axes) {
        if (shape[axis] != 1 && shape[axis] != kUnknown) refuse("a squeezed axis must have size 1");
        shape.erase(shape.begin() + axis);
      }
      return shape;
    }
    case Kind::unsqueeze: {
      std::vector<int> axes = axes_of(step, shape.size() + step.constant->size());
      std::ranges::sort(axes);
      for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
      return shape;
    }
  }
  return result;
}

/// Returns the end of what it wrote.
std::byte* gather(const std::byte* from, std::span<const IndexMap::Mode> modes, std::size_t bytes,
                  std::byte* to) {
  if (modes.empty()) return std::copy_n(from, bytes, to);
  const std::int64_t size = modes.front().size.coefficient();
  const std::int64_t stride = modes.front().stride.coefficient();
  if (modes.size() == 1 && stride == 1) return std::copy_n(from, size * bytes, to);
  for (std::int64_t index = 0; index < size; ++index) {
    to = gather(from + index * stride * bytes, modes.subspan(1), bytes, to);
  }
  return to;
}

}  // namespace

Step::Step(const std::string& text, std::size_t place)
    : kind(kind_named(text.substr(0, text.find('=')))), place(place) {
  if (text.find('=') == std::string::npos) {
    if (kind != Kind::transpose && kind != Kind::squeeze && kind != Kind::unsqueeze) return;
    refuse("attribute signature gives no axes for " + text);
  }
  constant.emplace();
  std::istringstream numbers(text.substr(text.find('=') + 1));
  while (numbers.peek() != EOF) {
    if (!(numbers >> constant->emplace_back()) || (!numbers.eof() && numbers.get() != ',')) {
      refuse("attribute signature has malformed numbers in " + text);
    }
  }
}

Shape shape_after(Shape shape, Steps steps, const Ports& inputs) {
  for (const Step& step : steps) {
    shape = shape_after_one(std::move(shape), step, inputs);
  }
  return shape;
}

View::View(const Port& port) : View(port.dtype, port.data, IndexMap(extents_of(port.shape))) {}

View::View(DType dtype, void* data, IndexMap map)
    : dtype_(dtype), data_(data), map_(std::move(map)) {}

View View::after(Steps steps, const Ports& inputs) const {
  View view = *this;
  Shape sizes = shape();
  for (const Step& step : steps) {
    sizes = shape_after(std::move(sizes), {&step, 1}, inputs);
    if (step.kind == Kind::transpose) {
      view = view.transposed(order_of(step, sizes.size()));
      continue;
    }
    auto map = step.kind == Kind::broadcast ? view.map_.broadcast(extents_of(sizes))
                                            : view.map_.reshaped(extents_of(sizes));
    view = map ? view.with(*std::move(map)) : view.copied(sizes);
  }
  return view;
}

std::optional<View> View::before(const Shape& earlier, Steps steps, const Ports& inputs) const {
  if (steps.empty()) return *this;
  const Step& first = steps.front();
  const auto next = before(shape_after(earlier, {&first, 1}, inputs), steps.subspan(1), inputs);
  if (!next) return std::nullopt;
  if (first.kind != Kind::transpose) {
    auto map = next->map_.reshaped(extents_of(earlier));
    return map ? std::optional(with(*std::move(map))) : std::nullopt;
  }
  const std::vector<int> order = order_of(first, earlier.size());
  std::vector<int> inverse(order.size());
  for (std::size_t axis = 0; axis < order.size(); ++axis) inverse[order[axis]] = axis;
  return next->transposed(inverse);
}

View View::fitted(std::size_t rank, std::size_t plain_axes) const {
  Shape sizes = shape();
  sizes.insert(sizes.begin(), rank - std::min(rank, sizes.size()), 1);
  const View view =
      sizes.size() > map_.axes().size() ? with(*map_.broadcast(extents_of(sizes))) : *this;
  return view.is_plain(plain_axes) ? view : copied(sizes);
}

View View::transposed(const std::vector<int>& order) const { return with(map_.transposed(order)); }

bool View::is_plain(std::size_t axes) const {
  return std::ranges::all_of(std::span(map_.axes()).last(axes),
                             [](const IndexMap::Axis& axis) { return axis.size() < 2; });
}

View View::allocated(DType dtype, const Shape& shape) {
  View view(Port{dtype, shape});
  view.memory_.reset(
      new std::byte[elements_of({elements_of(shape), std::int64_t(size_of(dtype))})]);
  view.data_ = view.memory_.get();
  return view;
}

void View::copy_to(void* destination) const {
  if (elements_of(shape()) == 0) return;
  IndexMap::Axis modes;
  for (const IndexMap::Axis& axis : map_.axes())
    modes.insert(modes.end(), axis.begin(), axis.end());
  const std::size_t bytes = size_of(dtype_);
  gather(static_cast<const std::byte*>(data_) + map_.offset().coefficient() * bytes, modes, bytes,
         static_cast<std::byte*>(destination));
}

Shape View::shape() const { return bindings::shape_of(map_); }

TensorView View::source() const { return {data_, dtype_, {map_.source_elements().coefficient()}}; }

TensorView View::tensor() const { return bindings::view_of(source(), map_); }

View View::with(IndexMap map) const {
  View view(dtype_, data_, std::move(map));
  view.memory_ = memory_;
  return view;
}

View View::copied(const Shape& shape) const {
  View copy = allocated(dtype_, shape);
  copy_to(copy.data_);
  return copy;
}

}  // namespace foveal::openvino
