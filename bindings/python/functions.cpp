#include "functions.h"

#include <algorithm>
#include <string>

#include "foveal/internal/function.h"
#include "parts.h"

namespace foveal::python {
namespace {

nb::handle tracer() {
  static PyObject* module = nullptr;  // Not an initialiser: importing may release the GIL.
  if (module == nullptr) module = nb::module_::import_("foveal._tracer").release().ptr();
  return module;
}

}  // namespace

Function read_function(Call& call, const Argument& argument) {
  if (argument.value.is_none()) return {};
  const nb::object traced =
      call_method(tracer(), "trace", argument.name, argument.value, call.first());
  const nb::object operations = traced[0];
  const nb::list integers(traced[1]);
  const nb::list reals(traced[2]);
  constexpr std::size_t kEach = 5;  // The operands, and then the integer.
  if (integers.size() != kEach * reals.size()) argument.wrong_value("a traced function");

  std::string_view names = text_of(operations);
  std::vector<Node> nodes(reals.size());
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    const auto integer = [&](std::size_t which) {
      return Argument{argument.operation, argument.name, integers[kEach * index + which]}.integer();
    };
    const std::string_view name = names.substr(0, names.find(' '));
    names.remove_prefix(std::min(name.size() + 1, names.size()));
    nodes[index] = {name,
                    {integer(0), integer(1), integer(2), integer(3)},
                    integer(4),
                    nb::cast<double>(reals[index])};
  }
  const std::string name = std::string("an array of ") + argument.name;
  std::vector<TensorView> arrays;
  for (const nb::handle array : nb::list(traced[3])) {
    arrays.push_back(call.read(call.keep(array), name.c_str()));
  }
  return {nodes, arrays, argument.title().c_str()};
}

void bind_functions(nb::module_& module) {
  nb::dict types;
  for (const auto& [name, results] : internal::operation_types()) {
    nb::list kinds;
    for (const DType result : results) {
      kinds.append(result == DType::none      ? -1
                   : result == DType::boolean ? 0
                   : result == DType::i64     ? 1
                                              : 2);
    }
    types[nb::str(name.data(), name.size())] = nb::tuple(kinds);
  }
  module.attr("FUNCTION_RESULTS") = types;
  module.attr("MAX_FUNCTION_NODES") = Function::kMaxNodes;
}

}  // namespace foveal::python
