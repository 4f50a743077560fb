// A caller's function, checked and lowered to instructions on i32, i64 and float.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "foveal/function.h"
#include "ops/function/intervals.h"

namespace foveal::core {

/// The bit of Instruction::inputs for one of Opcode::score to Opcode::key.
constexpr unsigned input_bit(portable::Opcode input) { return 1U << static_cast<unsigned>(input); }

struct Instruction {
  portable::Opcode op;
  portable::Scalar type;  ///< Of its result.
  int count = 0;          ///< Of operands.
  std::array<int, portable::kMostCapturedAxes> operands{};
  int array = 0;               ///< Of a load or an extent.
  std::int64_t immediate = 0;  ///< A constant, or its bits if it is a float; an extent's axis.

  // What holds for every call.
  portable::Interval range{};
  unsigned inputs = 0;  ///< Those that it depends on.
  /// What it gains when the query and the key both gain 1, if that is known. With 0, it is
  /// constant along a diagonal.
  std::optional<std::int64_t> drift{};

  [[nodiscard]] std::span<const int> used() const { return std::span(operands).first(count); }
  [[nodiscard]] bool depends_on(portable::Opcode input) const {
    return (inputs & input_bit(input)) != 0;
  }
};

/// A captured array's axis that is indexed by a bare batch, head, query or key.
struct DirectIndex {
  int array;
  int axis;
  portable::Opcode input;
};

/// How far a key may lie before its query's index, and after it. Neither is negative.
struct Band {
  std::optional<std::int64_t> left{};
  std::optional<std::int64_t> right{};

  explicit operator bool() const { return left || right; }
};

/// Each instruction follows its operands, and no two are the same. Once made it is only read.
class Program : public std::enable_shared_from_this<Program> {
 public:
  std::vector<Instruction> instructions;
  std::vector<portable::Scalar> array_types;
  std::vector<DirectIndex> direct_indices;
  DType result_type = DType::none;  ///< DType::boolean, i64 or f32.
  int result = 0;
  int real_result = 0;  ///< The same, as a float.
  int slope = 0;        ///< Its derivative by the score.
  std::array<std::uint64_t, 2> digest{};
  /// A mask admits only keys in its band. If it has one, `within_band` says which; null for all.
  Band band;
  std::shared_ptr<const Program> within_band;

  /// `roots`, and all that they need, in order. It does not look behind those that are `given`.
  template <class Given>
  [[nodiscard]] std::vector<int> needed_for(std::span<const int> roots, Given given) const {
    std::vector<bool> needed(instructions.size());
    for (const int root : roots) needed[root] = true;
    std::vector<int> found;
    for (int index = static_cast<int>(instructions.size()) - 1; index >= 0; --index) {
      if (!needed[index]) continue;
      found.push_back(index);
      if (given(instructions[index])) continue;
      for (const int operand : instructions[index].used()) needed[operand] = true;
    }
    return {found.rbegin(), found.rend()};
  }

  /// What the bounds of a boolean result need: they take reals to be anything.
  [[nodiscard]] std::vector<int> needed_for_bounds() const;
  [[nodiscard]] bool reads_reals(const Instruction& one) const {
    return one.count > 0 && instructions[one.used().back()].type == portable::Scalar::f32;
  }
};

/// Of an operation on integers from Opcode::convert on.
portable::Interval bounds_of(portable::Opcode op, std::span<const portable::Interval> operands);

/// Bounds a mask over blocks.
class MaskBounds {
 public:
  MaskBounds(const Program& program, const portable::Captured* arrays);

  /// No range is empty. {0, 0} if it surely admits none of them, and {1, 1} if all.
  portable::Interval over(int batch, portable::Range heads, portable::Range queries,
                          portable::Range keys);

 private:
  [[nodiscard]] portable::Interval of_load(
      const Instruction& load,
      const portable::Interval (&indices)[portable::kMostCapturedAxes]) const;

  const Program& program_;
  const portable::Captured* arrays_;
  std::vector<int> order_;
  std::vector<portable::Interval> bounds_;
};

}  // namespace foveal::core
