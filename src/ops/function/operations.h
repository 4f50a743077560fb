// The operations that a caller's nodes may name.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "foveal/tensor.h"
#include "ops/function/rules.h"

namespace foveal::core {

/// How an operation that has no opcode of its own uses another's.
enum class Form { plain, swapped, inverted };

struct Operation {
  std::string_view name;
  portable::Opcode opcode;
  int operands;                  ///< 0 for "load", which has one for each axis.
  std::array<DType, 3> results;  ///< As in internal::OperationTypes.
  Form form = Form::plain;
};

/// The first with each opcode has that opcode's name.
std::span<const Operation> operations();
/// Null if there is none.
const Operation* operation_named(std::string_view name);

}  // namespace foveal::core
