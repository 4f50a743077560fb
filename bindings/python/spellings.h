// How Python writes each type of option: its annotation, a default's text, and how it is read.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "foveal/attention.h"
#include "values.h"

namespace foveal::python {

template <class T>
struct Spelling;

template <>
struct Spelling<bool> {
  static std::string type() { return "bool"; }
  static std::string text(bool value) { return value ? "True" : "False"; }
  static bool read(const Argument& argument) { return argument.boolean(); }
};

template <>
struct Spelling<double> {
  static std::string type() { return "float"; }
  static std::string text(double value) { return nb::repr(nb::float_(value)).c_str(); }
  static double read(const Argument& argument) { return argument.real(); }
};

template <>
struct Spelling<std::int64_t> {
  static std::string type() { return "int"; }
  static std::string text(std::int64_t value) { return std::to_string(value); }
  static std::int64_t read(const Argument& argument) { return argument.integer(); }
};

template <>
struct Spelling<std::int32_t> : Spelling<std::int64_t> {
  static std::int32_t read(const Argument& argument) { return argument.small_integer(); }
};

template <>
struct Spelling<Tile> {
  static std::string type() { return "tuple[int, int]"; }
  static Tile read(const Argument& argument) {
    const auto [rows, columns] = argument.pair("(rows, columns)");
    return {rows.small_integer(), columns.small_integer()};
  }
};

/// Of a type whose default is None.
struct NoneByDefault {
  static std::string text(const auto& /*value*/) { return "None"; }
};

template <class T>
struct Spelling<std::optional<T>> : NoneByDefault {
  static std::string type() { return Spelling<T>::type() + " | None"; }
  static std::optional<T> read(const Argument& argument) {
    return argument.value.is_none() ? std::nullopt : std::optional(Spelling<T>::read(argument));
  }
};

template <>
struct Spelling<DType> : NoneByDefault {
  static std::string type() { return "DType"; }
  static DType read(const Argument& argument) {
    return argument.value.is_none() ? DType::none : argument.dtype();
  }
};

template <>
struct Spelling<Window> : NoneByDefault {
  static std::string type() { return "Window"; }
  static Window read(const Argument& argument) {
    if (argument.value.is_none()) return {};
    const auto [left, right] = argument.pair("(left, right)");
    return {left.optional_integer(), right.optional_integer()};
  }
};

template <>
struct Spelling<Causal> {
  static std::string type() { return "Causal"; }
  static std::string text(Causal /*value*/) { return "False"; }
  static Causal read(const Argument& argument) {
    if (!nb::isinstance<nb::str>(argument.value)) {
      return argument.boolean() ? Causal::bottom_right : Causal::none;
    }
    constexpr std::array<std::string_view, 2> kNames{"bottom_right", "top_left"};
    return argument.choice(kNames) == 0 ? Causal::bottom_right : Causal::top_left;
  }
};

/// Of an enumeration whose values count from 0, and are named by Spelling<T>::kNames.
template <class T>
struct ByName {
  static std::string type() {
    std::string names;
    for (std::size_t index = 0; index < Spelling<T>::kNames.size(); ++index) {
      names += (index == 0 ? "" : ", ") + text(static_cast<T>(index));
    }
    return "Literal[" + names + "]";
  }
  static std::string text(T value) {
    return '"' + std::string(Spelling<T>::kNames[static_cast<std::size_t>(value)]) + '"';
  }
  static T read(const Argument& argument) {
    return static_cast<T>(argument.choice(Spelling<T>::kNames));
  }
};

template <>
struct Spelling<Layout> : ByName<Layout> {
  static constexpr auto kNames = std::to_array<std::string_view>({"bshd", "bhsd"});
};

template <>
struct Spelling<Schedule> : ByName<Schedule> {
  static constexpr auto kNames =
      std::to_array<std::string_view>({"auto", "data_parallel", "split_k", "stream_k"});
};

template <>
struct Spelling<BackendKind> : ByName<BackendKind> {
  static constexpr auto kNames =
      std::to_array<std::string_view>({"auto", "cpu", "hopper", "cuda", "sycl", "hip"});
};

}  // namespace foveal::python
