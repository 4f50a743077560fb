// Checks a caller's nodes, gives each its type, and lowers them to a program.
#include "foveal/function.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/checks.h"
#include "base/digest.h"
#include "foveal/internal/function.h"
#include "ops/function/band.h"
#include "ops/function/builder.h"
#include "ops/function/operations.h"

namespace foveal {
namespace core {
namespace {

using portable::Opcode;
using portable::Scalar;

/// 0 for booleans, 1 for integers and 2 for reals.
int rank_of(DType dtype) {
  if (dtype == DType::boolean) return 0;
  return dtype == DType::i8 || dtype == DType::i32 || dtype == DType::i64 ? 1 : 2;
}

struct Value {
  DType type;  ///< DType::boolean, i64 or f32.
  int instruction;
};

class Lowering {
 public:
  Lowering(const Checks& check, std::span<const TensorView> arrays, Program& program)
      : check_(check), arrays_(arrays), program_(program), build_(program) {
    for (const TensorView& array : arrays) {
      const Named named{"a captured array", array};
      check.required(named);
      check.view(named);
      if (array.rank > portable::kMostCapturedAxes) check.rank(named, 0, "at most 4 axes");
      for (const std::int64_t size : array.sizes()) {
        check.bounded("a captured array's length", size, kMaxCapturedExtent);
      }
      program.array_types.push_back(static_cast<Scalar>(array.dtype));
    }
  }

  /// Also points the node at a name that lasts.
  void add(Node& node) {
    const Operation* operation = operation_named(node.operation);
    if (operation == nullptr) fail("has an unknown operation, '", node.operation, "'");
    node.operation = operation->name;
    values_.push_back(operation->opcode == Opcode::load ? load(node)
                      : operation->operands == 0        ? leaf(*operation, node)
                                                        : operate(*operation, node));
  }

  void finish() {
    const Value result = values_.back();
    program_.result_type = result.type;
    program_.result = result.instruction;
    if (result.type == DType::boolean) set_band_apart();
    end_with(result.instruction);
  }

 private:
  void set_band_apart() {
    const auto [band, rest] = find_band(program_);
    if (band && !rest.empty()) {
      end_with(std::accumulate(rest.begin() + 1, rest.end(), rest.front(), [&](int all, int one) {
        return build_.operate(Opcode::bitwise_and, {all, one});
      }));
      program_.within_band = std::make_shared<Program>(program_);
    }
    program_.band = band;
  }

  void end_with(int result) {
    program_.result = result;
    program_.real_result = build_.convert(result, Scalar::f32);
    program_.slope = build_.derivative(program_.real_result);

    Hasher hasher;
    const auto hash = [&](std::initializer_list<std::int64_t> words) {
      for (const std::int64_t word : words) hasher.add(static_cast<std::uint64_t>(word));
    };
    for (const Scalar type : program_.array_types) hash({static_cast<int>(type)});
    for (const Instruction& one : program_.instructions) {
      hash({static_cast<int>(one.op), static_cast<int>(one.type), one.array, one.immediate});
      for (const int operand : one.used()) hash({operand});
    }
    hash({program_.result, std::ssize(program_.array_types)});
    program_.digest = std::bit_cast<decltype(program_.digest)>(hasher.digest());
  }

  template <class Exception = InvalidArgument, class... Parts>
  [[noreturn]] void fail(const Parts&... parts) const {
    check_.fail<Exception>("node ", values_.size(), " ", parts...);
  }

  [[nodiscard]] Value operand(const Node& node, int which) const {
    const std::int64_t place = node.operands[which];
    if (place < 0 || place >= std::ssize(values_)) {
      fail("has the operand ", place, "; expected the place of an earlier node");
    }
    return values_[place];
  }

  Value leaf(const Operation& operation, const Node& node) {
    const DType type = operation.results[0];
    if (operation.opcode != Opcode::constant) return {type, build_.input(operation.opcode)};
    if (type == DType::f32) return {type, build_.real(static_cast<float>(node.real))};
    return {type, build_.integer(type == DType::boolean && node.integer != 0 ? 1 : node.integer)};
  }

  Value load(const Node& node) {
    if (node.integer < 0 || node.integer >= std::ssize(arrays_)) {
      fail("loads from array ", node.integer, ", but there are ", arrays_.size());
    }
    const TensorView& array = arrays_[node.integer];
    std::vector<int> indices;
    for (int axis = 0; axis < array.rank; ++axis) {
      const Value index = operand(node, axis);
      if (index.type != DType::i64) fail<InvalidType>("has an index that is not an integer");
      indices.push_back(index.instruction);
    }
    constexpr DType kTypes[] = {DType::boolean, DType::i64, DType::f32};
    return {kTypes[rank_of(array.dtype)], build_.load(static_cast<int>(node.integer), indices)};
  }

  int truth_of(Value value) {
    if (value.type == DType::boolean) return value.instruction;
    return build_.operate(Opcode::not_equal, {value.instruction, build_.integer(0)});
  }

  Value operate(const Operation& operation, const Node& node) {
    const Opcode op = operation.opcode;
    const Value first = operand(node, op == Opcode::where ? 1 : 0);
    const Value last = operand(node, operation.operands - 1);
    const DType type = operation.results[std::max(rank_of(first.type), rank_of(last.type))];
    if (type == DType::none) fail<InvalidType>("is ", operation.name, ", which takes no reals");
    int a = first.instruction;
    int b = last.instruction;
    if (operation.form == Form::swapped) std::swap(a, b);
    if (operation.form == Form::inverted) b = build_.integer(type == DType::boolean ? 1 : -1);

    if (op == Opcode::where) return {type, build_.operate(op, {truth_of(operand(node, 0)), a, b})};
    if (op == Opcode::convert && type == DType::boolean) return {type, truth_of(first)};
    // An integer needs no conversion, and no rounding.
    const bool is_whole = type == DType::i64 && first.type != DType::f32;
    if (is_whole && (op == Opcode::convert || op >= Opcode::floor)) return {type, a};
    if (op == Opcode::convert) return {type, build_.convert(a, static_cast<Scalar>(type))};
    if (is_unary(op)) return {type, build_.operate(op, {a})};
    const bool unites = op == Opcode::add && type == DType::boolean;
    return {type, build_.operate(unites ? Opcode::bitwise_or : op, {a, b})};
  }

  const Checks& check_;
  std::span<const TensorView> arrays_;
  Program& program_;
  ProgramBuilder build_;
  std::vector<Value> values_;
};

}  // namespace
}  // namespace core

static_assert(Function::kMaxArrays == portable::kMostCaptured);

Function::Function(std::span<const Node> nodes, std::span<const TensorView> arrays,
                   const char* title) {
  const core::Checks check(title);
  if (nodes.empty() || nodes.size() > kMaxNodes) {
    check.fail("it has ", nodes.size(), " nodes; expected 1 to ", int{kMaxNodes});
  }
  if (arrays.size() > kMaxArrays) {
    check.fail("it captures ", arrays.size(), " arrays; the limit is ", int{kMaxArrays});
  }
  nodes_.assign(nodes.begin(), nodes.end());
  arrays_.assign(arrays.begin(), arrays.end());
  const auto program = std::make_shared<core::Program>();
  core::Lowering lowering(check, arrays_, *program);
  for (Node& node : nodes_) lowering.add(node);
  lowering.finish();
  program_ = program;
}

std::vector<internal::OperationTypes> internal::operation_types() {
  std::vector<OperationTypes> types;
  for (const core::Operation& operation : core::operations()) {
    if (operation.operands > 0) types.push_back({operation.name, operation.results});
  }
  return types;
}

}  // namespace foveal
