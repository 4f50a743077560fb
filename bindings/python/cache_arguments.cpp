#include "cache_arguments.h"

#include <algorithm>

namespace foveal::python {

bool is_sequence(handle value) { return PyList_Check(value.ptr()) || PyTuple_Check(value.ptr()); }

Views views_of(Call& call, Access access, handle arrays, const char* name, int stacked_rank) {
  Views views;
  if (is_sequence(arrays)) {
    for (const handle array : arrays) views.push_back((call.*access)(call.keep(array), name));
    return views;
  }
  TensorView view = (call.*access)(arrays, name);
  if (view.rank != stacked_rank) return {view};
  const std::int64_t count = view.shape[0];
  // A broadcast or empty array can claim more layers than there is memory to list.
  constexpr std::int64_t kMaxLayers = 1 << 16;
  if (count > kMaxLayers) {
    throw InvalidArgument(Argument{call.operation(), name}.title() + " has " +
                          std::to_string(count) + " layers; the limit is " +
                          std::to_string(kMaxLayers));
  }
  const std::int64_t step = view.strides[0] * static_cast<std::int64_t>(size_of(view.dtype));
  std::shift_left(view.shape.begin(), view.shape.end(), 1);
  std::shift_left(view.strides.begin(), view.strides.end(), 1);
  --view.rank;
  for (std::int64_t index = 0; index < count; ++index) {
    views.push_back(view);
    views.back().data = static_cast<char*>(view.data) + index * step;
  }
  return views;
}

Rope read_rope(Call& call, handle rope) {
  if (!nb::hasattr(rope, "frequencies"))
    Argument{call.operation(), "rope", rope}.wrong_type("a Rope");
  const auto field = [&](const char* name) {
    return Argument{call.operation(), name, call.keep(rope.attr(name))};
  };
  Rope read;
  for (const handle frequency : rope.attr("frequencies")) {
    read.frequencies.push_back(Argument{call.operation(), "frequencies", frequency}.real());
  }
  read.magnitude = field("magnitude").real();
  read.position_limit = field("position_limit").optional_integer();
  read.cos = call.read(field("cos").value, "cos");
  read.sin = call.read(field("sin").value, "sin");
  read.interleaved = field("interleaved").boolean();
  return read;
}

}  // namespace foveal::python
