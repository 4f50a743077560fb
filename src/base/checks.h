// Argument checks that every operation shares. A failure names the operation, the argument, what
// was found and what was expected. A check that passes allocates nothing.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <span>

#include "base/text.h"
#include "foveal/attention.h"

namespace foveal::core {

/// An argument with the name that the caller knows it by.
struct Named {
  const char* name;
  const TensorView& view;
};

/// Sizes, from a braced list or another view.
class Shape : public std::span<const std::int64_t> {
 public:
  Shape(std::initializer_list<std::int64_t> sizes) : span(sizes.begin(), sizes.size()) {}
  Shape(span sizes) : span(sizes) {}
};

/// All checks but required() pass an absent view.
class Checks {
 public:
  constexpr explicit Checks(const char* operation) : operation_(operation) {}

  [[nodiscard]] const char* operation() const { return operation_; }

  template <class Exception = InvalidArgument, class... Parts>
  [[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) const {
    throw Exception(join(operation_, ": ", parts...));
  }

  void required(Named array) const {
    if (!array.view) fail(array.name, " is required");
  }
  /// The view is well formed, its address is a multiple of its element's size, and no product or
  /// offset overflows. The other checks rely on this one.
  void view(Named array) const;
  /// Each passes view() and lies on the device of the first. The first `well_formed` of them have
  /// passed view() already.
  void views(std::span<const Named> arrays, std::size_t well_formed = 0) const;
  /// Each that has elements has an address.
  void addresses(std::span<const Named> arrays) const;

  void dtype(Named array, std::initializer_list<DType> allowed) const {
    if (!array.view) return;
    for (const DType dtype : allowed) {
      if (dtype == array.view.dtype) return;
    }
    wrong_dtype(array, allowed);
  }
  /// float16, bfloat16 or float32.
  void floating(Named array) const;
  /// int32 or int64.
  void integral(Named array) const;

  void layout(Layout layout) const;
  /// `axes` says what the axes mean, as in "[batch, heads]".
  void rank(Named array, int rank, const char* axes) const {
    if (array.view && array.view.rank != rank) {
      fail(array.name, " has shape ", array.view.sizes(), "; expected ", axes);
    }
  }
  void shape(Named array, Shape shape, const char* axes) const;
  /// The view stretched to `shape` by NumPy's rule, with a stride of 0 on each axis of size 1.
  [[nodiscard]] TensorView broadcast(Named array, Shape shape, const char* axes) const;
  /// Returns `value`, which lies in [0, limit].
  std::int32_t bounded(const char* what, std::int64_t value, std::int32_t limit) const {
    if (value < 0 || value > limit) fail(what, " is ", value, "; expected 0 to ", limit);
    return static_cast<std::int32_t>(value);
  }
  /// Returns `value` as a float32, which is finite.
  [[nodiscard]] float finite(const char* what, double value) const;

  /// No two of its indices name one element.
  void writable(Named output) const;
  /// It shares no memory with any of `others`. It may be listed among them.
  void apart(Named output, std::span<const Named> others) const;

 private:
  [[noreturn, gnu::cold]] void wrong_dtype(Named array, std::initializer_list<DType> allowed) const;

  const char* operation_;
};

}  // namespace foveal::core
