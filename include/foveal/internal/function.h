// What a tracer needs to know of a function's operations.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "foveal/tensor.h"

namespace foveal::internal {

struct OperationTypes {
  std::string_view name;
  /// Its result where its widest operand is a boolean, an integer and a real: DType::boolean, i64
  /// or f32, or none if it takes no such operand. The condition of "where" does not count.
  std::array<DType, 3> results;
};

/// Those that have operands, "load" aside.
FOVEAL_API std::vector<OperationTypes> operation_types();

}  // namespace foveal::internal
