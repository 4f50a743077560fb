// A caller's own score and mask functions, as expressions. See docs/functions.md.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "foveal/tensor.h"

namespace foveal {

namespace core {
class Program;
}

/// One operation of a function. docs/functions.md lists them.
struct Node {
  std::string_view operation{};
  /// The places of earlier nodes, as many as it takes. "load" takes one for each axis.
  std::array<std::int64_t, 4> operands{};
  std::int64_t integer = 0;  ///< The value of "integer" or "boolean"; which array "load" reads.
  double real = 0;           ///< The value of "real".
};

/// Builds a function's nodes with C++'s operators. As in Python, `/` gives a real and `%` takes
/// the divisor's sign.
class FOVEAL_API Expression {
 public:
  template <std::integral T>
  Expression(T value)
      : Expression({.operation = std::same_as<T, bool> ? "boolean" : "integer",
                    .integer = static_cast<std::int64_t>(value)},
                   {}, {}) {}
  template <std::floating_point T>
  Expression(T value) : Expression({.operation = "real", .real = value}, {}, {}) {}

  static Expression score() { return of("score"); }
  static Expression batch() { return of("batch"); }
  static Expression head() { return of("head"); }
  static Expression query() { return of("query"); }
  static Expression key() { return of("key"); }
  /// As of("where", {query >= key, score, 0}).
  static Expression of(std::string_view operation, std::initializer_list<Expression> operands = {});
  /// An element of `array`, which is read at each call and not copied.
  static Expression load(const TensorView& array, std::initializer_list<Expression> indices);

  Expression operator-() const { return of("negative", {*this}); }
  Expression operator~() const { return of("bitwise_not", {*this}); }

#define FOVEAL_OPERATOR(symbol, name)                                           \
  friend Expression operator symbol(const Expression& a, const Expression& b) { \
    return of(name, {a, b});                                                    \
  }
  FOVEAL_OPERATOR(+, "add")
  FOVEAL_OPERATOR(-, "subtract")
  FOVEAL_OPERATOR(*, "multiply")
  FOVEAL_OPERATOR(/, "divide")
  FOVEAL_OPERATOR(%, "remainder")
  FOVEAL_OPERATOR(&, "bitwise_and")
  FOVEAL_OPERATOR(|, "bitwise_or")
  FOVEAL_OPERATOR(^, "bitwise_xor")
  FOVEAL_OPERATOR(<<, "left_shift")
  FOVEAL_OPERATOR(>>, "right_shift")
  FOVEAL_OPERATOR(<, "less")
  FOVEAL_OPERATOR(<=, "less_equal")
  FOVEAL_OPERATOR(>, "greater")
  FOVEAL_OPERATOR(>=, "greater_equal")
  FOVEAL_OPERATOR(==, "equal")
  FOVEAL_OPERATOR(!=, "not_equal")
#undef FOVEAL_OPERATOR

 private:
  friend class Function;
  struct Tree;
  Expression(const Node& node, std::initializer_list<Expression> operands, const TensorView& array);

  std::shared_ptr<const Tree> tree_;
};

/// A checked expression, and views of the arrays that it reads. A default one stands for "not
/// given". Its constructors throw InvalidArgument.
class FOVEAL_API Function {
 public:
  static constexpr int kMaxNodes = 1024;
  /// Between a call's score_mod and its mask_mod.
  static constexpr int kMaxArrays = 8;

  Function() = default;
  Function(const Expression& expression);
  /// The last node is the result. Errors begin with `title`.
  Function(std::span<const Node> nodes, std::span<const TensorView> arrays,
           const char* title = "function");

  explicit operator bool() const { return program_ != nullptr; }
  [[nodiscard]] std::span<const Node> nodes() const { return nodes_; }
  [[nodiscard]] std::span<const TensorView> arrays() const { return arrays_; }
  /// For the library itself.
  [[nodiscard]] const core::Program* program() const { return program_.get(); }

 private:
  std::vector<Node> nodes_;
  std::vector<TensorView> arrays_;
  std::shared_ptr<const core::Program> program_;
};

}  // namespace foveal
