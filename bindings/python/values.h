// Reads Python options strictly. A failure names the operation, the argument and what was expected.
#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "foveal/attention.h"

namespace foveal::python {

namespace nb = nanobind;

struct Argument {
  const char* operation;
  const char* name;
  nb::handle value;

  /// As "attention: q".
  [[nodiscard]] std::string title() const { return std::string(operation) + ": " + name; }
  /// Raises TypeError.
  [[noreturn]] void wrong_type(std::string_view expected) const;
  /// Raises ValueError.
  [[noreturn]] void wrong_value(std::string_view expected) const;

  [[nodiscard]] bool boolean() const;
  [[nodiscard]] std::int64_t integer() const;
  [[nodiscard]] std::int32_t small_integer() const;
  [[nodiscard]] double real() const;
  // Nothing for None.
  [[nodiscard]] std::optional<std::int64_t> optional_integer() const;
  [[nodiscard]] std::optional<double> optional_real() const;
  /// The place of the string among `choices`.
  [[nodiscard]] int choice(std::initializer_list<std::string_view> choices) const;
  /// The two items of a tuple or list.
  [[nodiscard]] std::pair<Argument, Argument> pair(std::string_view expected) const;
  [[nodiscard]] Layout layout() const { return static_cast<Layout>(choice({"bshd", "bhsd"})); }
  /// From a name, or a dtype of any framework.
  [[nodiscard]] DType dtype() const;
  /// From "cpu", "cuda", "cuda:1", "sycl:0", or a torch.device.
  [[nodiscard]] Device device() const;
  /// Whether it is a number of Python's or NumPy's, and not an array.
  [[nodiscard]] bool is_scalar() const;
};

/// The text of a str; empty for anything else.
std::string_view text_of(nb::handle value);

/// DType::none if there is none by that name.
DType dtype_named(std::string_view name);

/// Sets the option that `argument` names. False if it names none of them.
bool read_plan_option(const Argument& argument, PlanOptions& options);

/// Calls `read`, which says whether it knows the name, with each of a call's arguments. Those that
/// may be given by position come first, and are required.
template <class Read>
void for_each_argument(const char* operation, std::initializer_list<const char*> positional,
                       nb::handle args, nb::handle kwargs, Read read) {
  const auto given = static_cast<std::size_t>(PyTuple_Size(args.ptr()));
  const auto fail = [&](const std::string& what) { throw InvalidType(operation + (": " + what)); };
  if (given > positional.size()) {
    fail("takes " + std::to_string(positional.size()) + " positional arguments; name the others");
  }
  for (std::size_t index = 0; index < positional.size(); ++index) {
    const char* name = positional.begin()[index];
    PyObject* value = index < given ? PyTuple_GetItem(args.ptr(), static_cast<Py_ssize_t>(index))
                      : kwargs      ? PyDict_GetItemString(kwargs.ptr(), name)
                                    : nullptr;
    if (value == nullptr || value == Py_None) fail(std::string(name) + " is required");
    read(Argument{operation, name, value});
  }
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t place = 0; kwargs && PyDict_Next(kwargs.ptr(), &place, &key, &value) != 0;) {
    const std::string_view name = text_of(key);
    const auto index = static_cast<std::size_t>(
        std::find(positional.begin(), positional.end(), name) - positional.begin());
    if (index < given) fail(std::string(name) + " is given twice");
    if (index < positional.size()) continue;
    if (!read(Argument{operation, name.data(), value})) {
      fail("unexpected argument '" + std::string(name) + "'");
    }
  }
}

}  // namespace foveal::python
