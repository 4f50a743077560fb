#include "cache_arguments.h"

#include <algorithm>

namespace foveal::python {

std::optional<std::int64_t> optional_integer(const Argument& argument) {
  if (argument.value.is_none()) return {};
  return argument.integer();
}

bool is_sequence(handle value) { return PyList_Check(value.ptr()) || PyTuple_Check(value.ptr()); }

Views views_of(Call& call, Access access, handle arrays, const char* name, int stacked_rank) {
  Views views;
  if (is_sequence(arrays)) {
    for (const handle array : arrays) views.push_back((call.*access)(array, name));
    return views;
  }
  TensorView view = (call.*access)(arrays, name);
  if (view.rank != stacked_rank) return {view};
  const std::int64_t count = view.shape[0];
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
  const char* operation = call.operation();
  if (!nb::hasattr(rope, "frequencies")) Argument{operation, "rope", rope}.wrong_type("a Rope");
  Rope read;
  for (const handle frequency : rope.attr("frequencies")) {
    read.frequencies.push_back(Argument{operation, "frequencies", frequency}.real());
  }
  read.magnitude = Argument{operation, "magnitude", rope.attr("magnitude")}.real();
  read.position_limit =
      optional_integer({operation, "position_limit", rope.attr("position_limit")});
  read.cos = call.read(rope.attr("cos"), "cos");
  read.sin = call.read(rope.attr("sin"), "sin");
  read.interleaved = Argument{operation, "interleaved", rope.attr("interleaved")}.boolean();
  return read;
}

}  // namespace foveal::python
