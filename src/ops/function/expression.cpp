// From C++'s operators to a function's nodes.
#include <algorithm>
#include <map>

#include "base/checks.h"
#include "base/views.h"
#include "foveal/function.h"
#include "ops/function/operations.h"

namespace foveal {
namespace {

constexpr core::Checks kCheck("function");

}  // namespace

struct Expression::Tree {
  Node node;
  std::vector<std::shared_ptr<const Tree>> operands;
  TensorView array;
  int depth = 1;

  /// Each tree becomes one node, however many others share it.
  struct Flat {
    std::vector<Node> nodes;
    std::vector<TensorView> arrays;
    std::map<const Tree*, std::int64_t> places;

    std::int64_t add(const Tree& tree) {
      if (const auto known = places.find(&tree); known != places.end()) return known->second;
      Node node = tree.node;
      for (std::size_t i = 0; i < tree.operands.size(); ++i) {
        node.operands[i] = add(*tree.operands[i]);
      }
      if (tree.array) {
        const auto is_same = [&](const TensorView& known) {
          // Arrays that are only planned for have no address to tell them apart.
          return known.data != nullptr && known.device == tree.array.device &&
                 core::same_elements(known, tree.array);
        };
        node.integer = std::ranges::find_if(arrays, is_same) - arrays.begin();
        if (node.integer == std::ssize(arrays)) arrays.push_back(tree.array);
      }
      nodes.push_back(node);
      return places[&tree] = std::ssize(nodes) - 1;
    }
  };
};

Expression::Expression(const Node& node, std::initializer_list<Expression> operands,
                       const TensorView& array) {
  Tree tree{node, {}, array};
  for (const Expression& operand : operands) {
    tree.operands.push_back(operand.tree_);
    tree.depth = std::max(tree.depth, operand.tree_->depth + 1);
  }
  if (tree.depth > Function::kMaxNodes)
    kCheck.fail("it has over ", int{Function::kMaxNodes}, " nodes");
  tree_ = std::make_shared<const Tree>(std::move(tree));
}

Expression Expression::of(std::string_view operation, std::initializer_list<Expression> operands) {
  const core::Operation* known = core::operation_named(operation);
  if (known == nullptr || known->opcode == portable::Opcode::constant ||
      known->opcode == portable::Opcode::load) {
    kCheck.fail("'", operation, "' is no operation that Expression::of() builds");
  }
  if (std::ssize(operands) != known->operands) {
    kCheck.fail(operation, " has ", operands.size(), " operands; expected ", known->operands);
  }
  return {{.operation = known->name}, operands, {}};
}

Expression Expression::load(const TensorView& array, std::initializer_list<Expression> indices) {
  const core::Named named{"a captured array", array};
  kCheck.required(named);
  kCheck.view(named);
  if (array.rank > portable::kMostCapturedAxes) kCheck.rank(named, 0, "at most 4 axes");
  kCheck.rank(named, static_cast<int>(indices.size()), "an axis for each index");
  return {{.operation = "load"}, indices, array};
}

Function::Function(const Expression& expression) {
  Expression::Tree::Flat flat;
  flat.add(*expression.tree_);
  *this = Function(flat.nodes, flat.arrays);
}

}  // namespace foveal
