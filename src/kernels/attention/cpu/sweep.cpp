#include "kernels/attention/cpu/sweep.h"

#include "runtime/cpu/device.h"

namespace foveal::cpu {

using core::Instruction;
using portable::Opcode;

Sweep::Sweep(Arena& arena, const core::Program& program, const portable::Captured* arrays,
             std::span<const int> roots, const IsGiven& is_given, i32 most_vectors)
    : program_(program),
      arrays_(arrays),
      kernels_(kernels()),
      strips_(program.instructions.size()) {
  const std::vector<Instruction>& all = program.instructions;
  std::vector<int> uses_left(all.size());
  for (const int root : roots) ++uses_left[root];
  for (const int index : program.needed_for(roots, is_given)) {
    const Instruction& one = all[index];
    if (one.op <= Opcode::key || is_given(one)) {
      given_.push_back(index);
      ++uses_left[index];
      continue;
    }
    for (const int operand : one.used()) ++uses_left[operand];
    steps_.push_back(
        {index, one.op < Opcode::convert
                    ? nullptr
                    : kernels_.strips.operation(one.op, all[one.used().back()].type, one.type)});
  }

  // A value's room is used again after its last use, so that a long function stays in L1.
  std::vector<char*> spare;
  for (const Step& step : steps_) {
    if (spare.empty()) {
      spare.push_back(arena.take<char>(4 * pitch_for(i64{2} * kernels_.lanes * most_vectors)));
    }
    strips_[step.index].data = spare.back();
    spare.pop_back();
    for (const int operand : all[step.index].used()) {
      if (--uses_left[operand] == 0) spare.push_back(strips_[operand].data);
    }
  }
}

void Sweep::run(i32 vectors) {
  const StripKernels& loops = kernels_.strips;
  for (const auto [index, operation] : steps_) {
    const Instruction& one = program_.instructions[index];
    const i32 bytes = portable::bytes_of(one.type);
    Strip operands[portable::kMostCapturedAxes];
    bool varies = false;
    for (int i = 0; i < one.count; ++i) {
      operands[i] = strips_[one.operands[i]];
      varies |= operands[i].stride != 0;
    }
    Strip& to = strips_[index];
    to.stride = varies ? bytes * kernels_.lanes : 0;
    const i32 count = varies ? vectors : 1;
    if (operation != nullptr) {
      operation(to, operands, count);
    } else if (one.op == Opcode::load) {
      loops.load(to, arrays_[one.array], program_.array_types[one.array], operands, one.count,
                 count);
    } else {
      const i64 wide =
          one.op == Opcode::extent ? arrays_[one.array].sizes[one.immediate] : one.immediate;
      const auto narrow = static_cast<i32>(wide);
      loops.spread(to.data, bytes == 4 ? static_cast<const void*>(&narrow) : &wide, bytes, 1);
    }
  }
}

}  // namespace foveal::cpu
