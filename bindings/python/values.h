// Reads Python options strictly. A failure names the operation, the argument and what was expected.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "foveal/tensor.h"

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
  /// Nothing for None.
  [[nodiscard]] std::optional<std::int64_t> optional_integer() const;
  /// The place of the string among `choices`.
  [[nodiscard]] int choice(std::span<const std::string_view> choices) const;
  /// The two items of a tuple or list.
  [[nodiscard]] std::pair<Argument, Argument> pair(std::string_view expected) const;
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

}  // namespace foveal::python
