#include "values.h"

#include <algorithm>
#include <charconv>

#include "arrays.h"

namespace foveal::python {
namespace {

std::string complaint(const Argument& argument, std::string_view expected) {
  constexpr std::size_t kLongest = 60;
  std::string shown = nb::repr(argument.value).c_str();
  if (shown.size() > kLongest) shown = std::string("a ") + nb::inst_name(argument.value).c_str();
  return argument.title() + " is " + shown + "; expected " + std::string(expected);
}

}  // namespace

std::string_view text_of(nb::handle value) {
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (text != nullptr) return {text, static_cast<std::size_t>(size)};
  PyErr_Clear();
  return "";
}

DType dtype_named(std::string_view name) {
  for (int index = 0; index < internal::kDTypeCount; ++index) {
    if (to_string(static_cast<DType>(index)) == name) return static_cast<DType>(index);
  }
  return DType::none;
}

void Argument::wrong_type(std::string_view expected) const {
  PyErr_Clear();
  throw InvalidType(complaint(*this, expected));
}

void Argument::wrong_value(std::string_view expected) const {
  PyErr_Clear();
  throw InvalidArgument(complaint(*this, expected));
}

bool Argument::boolean() const {
  if (PyBool_Check(value.ptr())) return value.ptr() == Py_True;
  if (is_scalar()) {
    if (value.equal(nb::bool_(true))) return true;
    if (value.equal(nb::bool_(false))) return false;
  }
  wrong_type("True or False");
}

std::int64_t Argument::integer() const {
  if (PyBool_Check(value.ptr())) wrong_type("an integer");
  int overflow = 0;
  const std::int64_t result = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (overflow != 0) wrong_value("an integer that fits 64 bits");
  if (result == -1 && PyErr_Occurred() != nullptr) wrong_type("an integer");
  return result;
}

std::int32_t Argument::small_integer() const {
  const std::int64_t result = integer();
  if (!std::in_range<std::int32_t>(result)) wrong_value("an integer that fits 32 bits");
  return static_cast<std::int32_t>(result);
}

double Argument::real() const {
  const double result = PyFloat_AsDouble(value.ptr());
  if (result == -1 && PyErr_Occurred() != nullptr) wrong_type("a number");
  return result;
}

std::optional<std::int64_t> Argument::optional_integer() const {
  return value.is_none() ? std::nullopt : std::optional(integer());
}

int Argument::choice(std::span<const std::string_view> choices) const {
  const auto found = std::ranges::find(choices, text_of(value));
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  std::string expected;
  for (const std::string_view one : choices) {
    expected += (expected.empty() ? "'" : " or '") + std::string(one) + "'";
  }
  if (nb::isinstance<nb::str>(value)) wrong_value(expected);
  wrong_type(expected);
}

std::pair<Argument, Argument> Argument::pair(std::string_view expected) const {
  const bool is_tuple = nb::isinstance<nb::tuple>(value);
  if (!is_tuple && !nb::isinstance<nb::list>(value)) wrong_type(expected);
  if (nb::len(value) != 2) wrong_value(expected);
  const auto item = is_tuple ? PyTuple_GetItem : PyList_GetItem;
  return {{operation, name, item(value.ptr(), 0)}, {operation, name, item(value.ptr(), 1)}};
}

DType Argument::dtype() const {
  const DType result = dtype_named(text_of(call_method(frameworks(), "dtype_name", value)));
  if (result == DType::none) wrong_type("a dtype such as 'float32'");
  return result;
}

Device Argument::device() const {
  const nb::str spelled(value);
  const std::string_view text = text_of(spelled);
  const std::string_view kind = text.substr(0, text.find(':'));
  // Under a torch that is built for ROCm, its "cuda" is an AMD GPU.
  const bool is_hip =
      kind == "hip" || (kind == "cuda" && nb::cast<bool>(call_method(frameworks(), "cuda_is_hip")));
  Device result{is_hip           ? DeviceKind::hip
                : kind == "cpu"  ? DeviceKind::cpu
                : kind == "cuda" ? DeviceKind::cuda
                                 : DeviceKind::sycl};
  bool known = result.kind != DeviceKind::sycl || kind == "sycl" || kind == "xpu";
  if (kind != text) {
    const auto [end, error] =
        std::from_chars(text.data() + kind.size() + 1, text.end(), result.index);
    known = known && error == std::errc() && end == text.end() && result.index >= 0;
  }
  if (!known) wrong_value("a device such as 'cpu', 'cuda:0', 'hip:0' or 'sycl:0'");
  return result;
}

bool Argument::is_scalar() const {
  if (PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr())) return true;
  return !nb::hasattr(value, "__len__") && nb::hasattr(value, "__float__");
}

}  // namespace foveal::python
