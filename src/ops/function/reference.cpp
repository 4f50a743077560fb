#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <string_view>

#include "ops/reference.h"

namespace foveal::reference {
namespace {

enum class Type { boolean, integer, real };

struct Value {
  double number;
  Type type;
};

const std::map<std::string_view, double (*)(double)> kOfOneReal = {
    {"sqrt", std::sqrt}, {"exp", std::exp},   {"exp2", std::exp2},   {"expm1", std::expm1},
    {"log", std::log},   {"log2", std::log2}, {"log1p", std::log1p}, {"tanh", std::tanh},
    {"sin", std::sin},   {"cos", std::cos},   {"atan", std::atan},   {"erf", std::erf}};

Value truth(bool holds) { return {holds ? 1.0 : 0.0, Type::boolean}; }

/// Nothing if the operation has two operands.
std::optional<Value> of_one(std::string_view name, Value a) {
  const double x = a.number;
  const Type number = std::max(a.type, Type::integer);
  if (name == "to_boolean") return truth(x != 0);
  if (name == "to_integer") return Value{std::trunc(x), Type::integer};
  if (name == "to_real") return Value{x, Type::real};
  if (name == "bitwise_not") return Value{(a.type == Type::boolean ? 1 : -1) - x, a.type};
  if (name == "negative") return Value{-x, number};
  if (name == "abs") return Value{std::fabs(x), number};
  if (name == "floor") return Value{std::floor(x), number};
  if (name == "ceil") return Value{std::ceil(x), number};
  if (name == "trunc") return Value{std::trunc(x), number};
  if (name == "round") return Value{std::nearbyint(x), number};
  const auto known = kOfOneReal.find(name);
  if (known == kOfOneReal.end()) return {};
  return Value{known->second(x), Type::real};
}

Value of_two(std::string_view name, Value a, Value b) {
  const double x = a.number;
  const double y = b.number;
  const Type widest = std::max(a.type, b.type);
  const Type number = std::max(widest, Type::integer);
  if (name == "less") return truth(x < y);
  if (name == "less_equal") return truth(x <= y);
  if (name == "greater") return truth(x > y);
  if (name == "greater_equal") return truth(x >= y);
  if (name == "equal") return truth(x == y);
  if (name == "not_equal") return truth(x != y);
  if (name == "add") return widest == Type::boolean ? truth(x + y > 0) : Value{x + y, widest};
  if (name == "subtract") return {x - y, number};
  if (name == "multiply") return {x * y, widest};
  if (name == "divide") return {x / y, Type::real};
  if (name == "minimum") return {std::min(x, y), widest};
  if (name == "maximum") return {std::max(x, y), widest};
  if (name == "power") {
    const bool vanishes = number == Type::integer && y < 0 && std::fabs(x) != 1;
    return {vanishes ? 0 : std::pow(x, y), number};
  }
  if (name == "left_shift") return {y < 0 || y > 63 ? 0 : x * std::exp2(y), number};
  if (name == "right_shift") return {std::floor(x / std::exp2(y < 0 || y > 63 ? 63 : y)), number};
  if (name.starts_with("bitwise")) {
    const auto i = static_cast<std::int64_t>(x);
    const auto j = static_cast<std::int64_t>(y);
    return {static_cast<double>(name == "bitwise_and"  ? i & j
                                : name == "bitwise_or" ? i | j
                                                       : i ^ j),
            widest};
  }
  if (y == 0 && number == Type::integer) return {0, number};
  const bool floors = name == "floor_divide" || name == "remainder";
  const double quotient = floors ? std::floor(x / y) : std::trunc(x / y);
  return {name.ends_with("divide") ? quotient : x - quotient * y, number};
}

Value load(const TensorView& array, const Node& node, const std::vector<Value>& values) {
  Index index;
  for (int axis = 0; axis < array.rank; ++axis) {
    const auto given = static_cast<std::int64_t>(values[node.operands[axis]].number);
    const std::int64_t size = array.shape[axis];
    index.push_back(std::clamp<std::int64_t>(given < 0 ? given + size : given, 0, size - 1));
  }
  const DType dtype = array.dtype;
  const bool integral = dtype == DType::i8 || dtype == DType::i32 || dtype == DType::i64;
  const double number = element(array, index);
  return dtype == DType::boolean ? truth(number != 0)
                                 : Value{number, integral ? Type::integer : Type::real};
}

}  // namespace

double evaluate(const Function& function, double score, const Index& place) {
  constexpr std::array<std::string_view, 4> kIndices = {"batch", "head", "query", "key"};
  std::vector<Value> values;
  const auto value_of = [&](const Node& node) -> Value {
    const std::string_view name = node.operation;
    const auto operand = [&](int which) { return values[node.operands[which]]; };
    if (const auto* index = std::ranges::find(kIndices, name); index != kIndices.end()) {
      return {static_cast<double>(place[index - kIndices.begin()]), Type::integer};
    }
    if (name == "score") return {score, Type::real};
    if (name == "boolean") return truth(node.integer != 0);
    if (name == "integer") return {static_cast<double>(node.integer), Type::integer};
    if (name == "real") return {node.real, Type::real};
    if (name == "load") return load(function.arrays()[node.integer], node, values);
    if (name == "where") {
      return {operand(operand(0).number != 0 ? 1 : 2).number,
              std::max(operand(1).type, operand(2).type)};
    }
    const auto unary = of_one(name, operand(0));
    return unary ? *unary : of_two(name, operand(0), operand(1));
  };
  for (const Node& node : function.nodes()) values.push_back(value_of(node));
  return values.back().number;
}

}  // namespace foveal::reference
