#include "ops/function/program.h"

#include <utility>

namespace foveal::core {
namespace {

using portable::Interval;
using portable::Opcode;
using portable::Scalar;

template <Opcode kOp>
Interval bounds_for(std::span<const Interval> operands) {
  if constexpr (kOp == Opcode::convert) {
    return operands[0];
  } else if constexpr (kOp == Opcode::where) {
    return portable::bounds_of_where(operands[0], operands[1], operands[2]);
  } else if constexpr (kOp >= Opcode::less && kOp < Opcode::divide) {
    return portable::bounds_of<kOp>(operands[0], is_unary(kOp) ? Interval{0, 0} : operands[1]);
  } else {
    return {};
  }
}

constexpr auto kBounds = []<int... kOps>(std::integer_sequence<int, kOps...>) {
  return std::array{bounds_for<static_cast<Opcode>(kOps)>...};
}
(std::make_integer_sequence<int, static_cast<int>(Opcode::divide)>());

}  // namespace

Interval bounds_of(Opcode op, std::span<const Interval> operands) {
  return kBounds[static_cast<int>(op)](operands);
}

std::vector<int> Program::needed_for_bounds() const {
  return needed_for({&result, 1}, [&](const Instruction& one) { return reads_reals(one); });
}

MaskBounds::MaskBounds(const Program& program, const portable::Captured* arrays)
    : program_(program),
      arrays_(arrays),
      order_(program.needed_for_bounds()),
      bounds_(program.instructions.size()) {}

Interval MaskBounds::over(int batch, portable::Range heads, portable::Range queries,
                          portable::Range keys) {
  const Interval inputs[] = {
      {}, {batch, batch}, interval_of(heads), interval_of(queries), interval_of(keys)};
  for (const int index : order_) {
    const Instruction& one = program_.instructions[index];
    Interval& bounds = bounds_[index];
    if (one.op <= Opcode::key) {
      bounds = inputs[static_cast<int>(one.op)];
    } else if (one.op == Opcode::constant || program_.reads_reals(one)) {
      bounds = one.range;
    } else if (one.op == Opcode::extent) {
      bounds.low = bounds.high = arrays_[one.array].sizes[one.immediate];
    } else {
      Interval operands[portable::kMostCapturedAxes] = {{0, 0}, {0, 0}, {0, 0}, {0, 0}};
      for (int i = 0; i < one.count; ++i) operands[i] = bounds_[one.operands[i]];
      bounds = one.op == Opcode::load ? of_load(one, operands) : bounds_of(one.op, operands);
    }
  }
  return bounds_[program_.result];
}

Interval MaskBounds::of_load(const Instruction& load,
                             const Interval (&indices)[portable::kMostCapturedAxes]) const {
  const portable::Captured& array = arrays_[load.array];
  switch (program_.array_types[load.array]) {
    case Scalar::boolean:
      return portable::bounds_of_load<Scalar::boolean>(array, indices, load.range);
    case Scalar::i8:
      return portable::bounds_of_load<Scalar::i8>(array, indices, load.range);
    case Scalar::i32:
      return portable::bounds_of_load<Scalar::i32>(array, indices, load.range);
    default:
      return portable::bounds_of_load<Scalar::i64>(array, indices, load.range);
  }
}

}  // namespace foveal::core
