// Runs some of a program's instructions over a strip of vectors, one instruction at a time.
#pragma once

#include <functional>
#include <vector>

#include "ops/function/program.h"
#include "tile/simd/arena.h"

namespace foveal::cpu {

/// An instruction whose operands are constant along the strip runs for one vector. That is what
/// hoists the terms of a row.
class Sweep {
 public:
  using IsGiven = std::function<bool(const core::Instruction&)>;

  /// It computes `roots` from the function's inputs, and from the instructions that are `given`.
  Sweep(Arena& arena, const core::Program& program, const portable::Captured* arrays,
        std::span<const int> roots, const IsGiven& is_given, i32 most_vectors);

  /// The instructions, inputs among them, whose strips the caller must set.
  [[nodiscard]] const std::vector<int>& given() const { return given_; }
  Strip& operator[](int instruction) { return strips_[instruction]; }
  /// The roots' strips then hold their values.
  void run(i32 vectors);

 private:
  struct Step {
    int index;
    StripKernels::Operation operation;  ///< Null for a constant, an extent or a load.
  };

  const core::Program& program_;
  const portable::Captured* arrays_;
  const Kernels& kernels_;
  std::vector<int> given_;
  std::vector<Step> steps_;
  std::vector<Strip> strips_;
};

}  // namespace foveal::cpu
