// Reading an operator's ports, and refusing them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "extension/operators.h"

namespace foveal::openvino {

[[noreturn]] void refuse(const std::string& problem);
std::string to_text(const Shape& shape);

/// Throws unless the node was written for a known version of the operators.
void check_version(const Attributes& attributes);

/// kUnknown if a size is, and none is 0.
std::int64_t elements_of(const Shape& shape);
/// NumPy's rule.
Shape broadcast_together(Shape a, Shape b);

/// Of an int32 or int64 port that has data.
std::vector<std::int64_t> integers_of(const Port& port);
/// Of a floating port with one element.
double number_of(const Port& port);

}  // namespace foveal::openvino
