// An operation's parameters, declared once. Its Python signature, its type stubs and its torch
// operator all follow from the list.
#pragma once

#include <algorithm>
#include <string>
#include <type_traits>
#include <vector>

#include "arrays.h"
#include "spellings.h"

namespace foveal::python {

template <class Parsed>
struct Parameter {
  const char* name;
  /// As Python annotates it. An array's is Input, Scale, Mask, Output or Workspace.
  std::string type;
  /// The default, as Python writes it. Empty if the argument is required, and so positional.
  std::string fallback;
  /// A plan keeps the options, and is given the arrays at each call.
  bool is_option;
  void (*read)(Parsed& parsed, const Argument& argument);
  /// Keywords in source code are interned, so they are found by address. It is never freed.
  PyObject* interned = PyUnicode_InternFromString(name);
  /// Of an array: the place of the option that shares its name, or 0.
  std::size_t twin = 0;
};

/// `Parsed` has a Call named `call`, and part<T>(), its struct of type T.
template <class Parsed>
class Parameters {
 public:
  using Reader = void (*)(Parsed&, const Argument&);

  explicit Parameters(const char* operation) : operation_(operation) {}

  template <auto kView>
  void operand(const char* name, Reader read = nullptr) {
    read != nullptr ? array(name, "Input", read) : input<kView>(name);
    all_.back().fallback.clear();
    ++operands_;
  }

  template <auto kView>
  void input(const char* name) {
    array(name, "Input", [](Parsed& parsed, const Argument& one) {
      field(parsed, kView) = parsed.call.read(one.value, one.name);
    });
  }

  /// An array or a number.
  template <auto kView>
  void scale(const char* name) {
    array(name, "Scale", [](Parsed& parsed, const Argument& one) {
      field(parsed, kView) = parsed.call.read_or_fill(one.value, one.name);
    });
  }

  /// An array that is written, and kept in `kObject` to be returned.
  template <auto kView, auto kObject>
  void output(const char* name) {
    array(name, "Output", [](Parsed& parsed, const Argument& one) {
      field(parsed, kView) = parsed.call.write(one.value, one.name);
      if (!one.value.is_none()) parsed.*kObject = nb::borrow(one.value);
    });
  }

  void workspace() {
    array("workspace", "Workspace",
          [](Parsed& parsed, const Argument& one) { parsed.call.use_workspace(one.value); });
  }

  void array(const char* name, const char* type, Reader read) {
    all_.push_back({name, type, "None", false, read});
  }

  /// Its type and default are the member's. It may share its name with an earlier array, and then
  /// takes the numbers.
  template <auto kMember>
  void option(const char* name) {
    for (Parameter<Parsed>& array : all_) {
      if (std::string_view(array.name) == name) array.twin = all_.size();
    }
    const auto fallback = default_of(kMember);
    using Spelled = Spelling<std::remove_const_t<decltype(fallback)>>;
    all_.push_back(
        {name, Spelled::type(), Spelled::text(fallback), true,
         [](Parsed& parsed, const Argument& one) { field(parsed, kMember) = Spelled::read(one); }});
  }

  void plan_options() {
    option<&PlanOptions::schedule>("schedule");
    option<&PlanOptions::splits>("splits");
    option<&PlanOptions::tile>("tile");
    option<&PlanOptions::backend>("backend");
    option<&PlanOptions::candidate>("candidate");
    option<&PlanOptions::compute_units>("compute_units");
  }

  [[nodiscard]] const char* operation() const { return operation_; }
  [[nodiscard]] const std::vector<Parameter<Parsed>>& all() const { return all_; }

  /// As "matmul(a, b, *, c=None)".
  [[nodiscard]] std::string signature() const {
    std::string text = operation_ + std::string("(");
    for (std::size_t index = 0; index < all_.size(); ++index) {
      const Parameter<Parsed>& one = all_[index];
      if (named(one.interned) != &one) continue;
      text += index == 0 ? "" : index == operands_ ? ", *, " : ", ";
      text += one.name + (one.fallback.empty() ? "" : "=" + one.fallback);
    }
    return text + ")";
  }

  /// The parameter that takes this argument; null if there is none.
  [[nodiscard]] const Parameter<Parsed>* find(nb::handle key, nb::handle value) const {
    const Parameter<Parsed>* first = named(key);
    const bool is_number = first != nullptr && first->twin != 0 &&
                           Argument{operation_, first->name, value}.is_scalar();
    return is_number ? &all_[first->twin] : first;
  }

  /// The operands come first, since the first of them sets the call's framework. `kwargs` may be
  /// null.
  void read(Parsed& parsed, nb::handle args, nb::handle kwargs, bool with_options) const {
    const auto given = static_cast<std::size_t>(PyTuple_Size(args.ptr()));
    if (given > operands_) {
      fail("takes " + std::to_string(operands_) + " positional arguments; name the others");
    }
    for (std::size_t index = 0; index < operands_; ++index) {
      const char* name = all_[index].name;
      PyObject* value = index < given ? PyTuple_GetItem(args.ptr(), static_cast<Py_ssize_t>(index))
                        : kwargs      ? PyDict_GetItemString(kwargs.ptr(), name)
                                      : nullptr;
      if (value == nullptr || value == Py_None) fail(std::string(name) + " is required");
      all_[index].read(parsed, {operation_, name, value});
    }
    PyObject* key = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t place = 0; kwargs && PyDict_Next(kwargs.ptr(), &place, &key, &value) != 0;) {
      const Parameter<Parsed>* one = find(key, value);
      if (one == nullptr || (one->is_option && !with_options)) {
        fail("unexpected argument '" + std::string(text_of(key)) + "'");
      }
      const auto index = static_cast<std::size_t>(one - all_.data());
      if (index < given) fail(std::string(one->name) + " is given twice");
      if (index >= operands_) one->read(parsed, {operation_, one->name, value});
    }
  }

 private:
  template <class Part, class Value>
  static Value& field(Parsed& parsed, Value Part::*member) {
    return parsed.template part<Part>().*member;
  }

  template <class Part, class Value>
  static Value default_of(Value Part::*member) {
    return Part{}.*member;
  }

  [[nodiscard]] const Parameter<Parsed>* named(nb::handle key) const {
    auto found = std::ranges::find(all_, key.ptr(), &Parameter<Parsed>::interned);
    if (found == all_.end())
      found = std::ranges::find(all_, text_of(key), &Parameter<Parsed>::name);
    return found == all_.end() ? nullptr : &*found;
  }

  [[noreturn]] void fail(const std::string& what) const {
    throw InvalidType(operation_ + (": " + what));
  }

  const char* operation_;
  std::vector<Parameter<Parsed>> all_;
  std::size_t operands_ = 0;
};

}  // namespace foveal::python
