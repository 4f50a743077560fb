// Adds instructions to a program. It picks their widths, and leaves out those that are needless.
//
// Integers mean what 64-bit ones would. An instruction uses 32 bits where the bounds of its
// operands and its result show that this changes nothing.
#pragma once

#include <initializer_list>
#include <map>
#include <tuple>

#include "ops/function/program.h"

namespace foveal::core {

/// The longest axis of a captured array.
inline constexpr std::int32_t kMaxCapturedExtent = 1 << 29;

/// Each function returns the place of the instruction that gives its value.
class ProgramBuilder {
 public:
  using Opcode = portable::Opcode;
  using Scalar = portable::Scalar;

  explicit ProgramBuilder(Program& program) : program_(program) {}

  int input(Opcode which);
  int integer(std::int64_t value);
  int real(float value);
  /// Negative indices count from the end, and those that are still outside go to the nearer end.
  int load(int array, std::span<const int> indices);
  /// To Scalar::i32 only for a value that fits.
  int convert(int value, Scalar type);
  /// From Opcode::less on. If any operand is a float, all become floats.
  int operate(Opcode op, std::initializer_list<int> operands);
  /// By the score, of a float.
  int derivative(int value);

 private:
  [[nodiscard]] const Instruction& at(int index) const { return program_.instructions[index]; }
  [[nodiscard]] std::optional<std::int64_t> known_integer(int value) const;
  [[nodiscard]] bool is_real(int value, float number) const;
  int add(Instruction one);
  int constant(Scalar type, std::int64_t value);
  [[nodiscard]] std::optional<std::int64_t> drift_of(const Instruction& one) const;
  std::optional<int> simplified(Opcode op, int a, int b);
  /// `slopes` has those of all earlier instructions.
  int slope_of(int index, const std::vector<int>& slopes);

  Program& program_;
  std::map<std::tuple<Opcode, Scalar, decltype(Instruction::operands), int, std::int64_t>, int>
      known_;
};

}  // namespace foveal::core
