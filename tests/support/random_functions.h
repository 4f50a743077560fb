// Seeded random functions that use every operation.
#pragma once

#include <initializer_list>

#include "foveal/function.h"
#include "support/host_arrays.h"

namespace foveal::testing {

class RandomFunctions {
 public:
  explicit RandomFunctions(unsigned seed) : arrays_(seed) {
    std::vector<std::int64_t> steps(300);
    std::vector<std::int8_t> grid(35), flags(11);
    for (std::size_t i = 1; i < steps.size(); ++i)
      steps[i] = steps[i - 1] + (draw(80) == 0 ? 1 : 0);
    std::ranges::generate(grid, [&] { return arrays_.between(-100, 100); });
    std::ranges::generate(flags, [&] { return draw(2); });
    steps_ = arrays_.of(DType::i64, {300}, steps);
    grid_ = arrays_.of(DType::i8, {7, 5}, grid).transposed(0, 1);
    flags_ = arrays_.of(DType::boolean, {11}, flags);
    reals_ = arrays_.normal({19});
  }

  Expression integer(int depth) {
    if (depth <= 0) {
      const Expression query = Expression::query();
      const Expression key = Expression::key();
      return one_of<Expression>({Expression::batch(), Expression::head(), query, key, query - key});
    }
    const Expression a = integer(depth - 1);
    switch (draw(8)) {
      case 0:
        return Expression::of(one_of({"negative", "abs", "bitwise_not"}), {a});
      case 1:
        return Expression::of("where", {boolean(depth - 1), a, integer(depth - 1)});
      case 2:
        return draw(2) == 0 ? Expression::load(steps_, {a + 0})
                            : Expression::load(grid_, {a + 0, integer(0) - 3});
      case 3:
        return Expression::of("to_integer", {a % 1000 / 4});
      default:
        return Expression::of(
            one_of({"add", "subtract", "multiply", "floor_divide", "remainder", "trunc_divide",
                    "fmod", "power", "minimum", "maximum", "bitwise_and", "bitwise_or",
                    "bitwise_xor", "left_shift", "right_shift"}),
            {a, draw(2) == 0 ? integer(depth - 1)
                             : one_of<std::int64_t>({-64, -3, -1, 0, 2, 5, 64, 100, 1L << 33})});
    }
  }

  Expression boolean(int depth) {
    const Expression a = integer(depth - 1);
    switch (draw(depth > 1 ? 6 : 4)) {
      case 0:
        return draw(2) == 0 ? Expression::load(flags_, {a % 11}) : a % 1000 / 2 < 20.25;
      case 4:
        return ~boolean(depth - 1);
      case 5:
        return Expression::of(one_of({"bitwise_and", "bitwise_or", "bitwise_xor", "add"}),
                              {boolean(depth - 1), boolean(depth - 1)});
      default:
        return Expression::of(
            one_of({"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}),
            {a, integer(depth - 1)});
    }
  }

  /// It is finite, and smooth in the score but for a few kinks.
  Expression real(int depth) {
    if (depth <= 0) return Expression::score();
    const Expression a = real(depth - 1);
    const Expression small = (integer(depth - 1) % 16 - 8) / 4;
    switch (draw(8)) {
      case 0:
        return Expression::of(one_of({"negative", "abs", "tanh", "sin", "cos", "atan", "erf"}),
                              {a});
      case 1:
        return Expression::of(one_of({"sqrt", "log", "log2", "log1p"}), {a * a + 1});
      case 2:
        return Expression::of(one_of({"exp", "exp2", "expm1"}), {Expression::of("sin", {a})});
      case 3:
        return Expression::of("where", {boolean(depth - 1), a / 3, real(depth - 1) + small});
      case 4:
        return a + Expression::of(one_of({"floor", "ceil", "trunc", "round"}), {small}) +
               Expression::of(one_of({"floor_divide", "remainder", "trunc_divide", "fmod"}),
                              {small, -0.75});
      case 5:
        return Expression::of(one_of({"power", "divide"}),
                              {Expression::of("cos", {a}) + 2, Expression::of("tanh", {a}) + 2});
      default:
        return Expression::of(one_of({"add", "subtract", "multiply", "minimum", "maximum"}),
                              {a, real(depth - 1) + Expression::load(reals_, {integer(0) + 0})});
    }
  }

 private:
  int draw(int count) { return arrays_.between(0, count - 1); }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[draw(static_cast<int>(choices.size()))];
  }

  HostArrays arrays_;
  TensorView steps_, grid_, flags_, reals_;
};

}  // namespace foveal::testing
