// The attributes of ai.foveal.Attention, parsed and checked. docs/onnx.md defines them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include "../shared/arrangement.h"

namespace foveal::ort {

using internal::Extent;
using internal::IndexMap;

/// A node's attributes. One that is absent, or of another type, is nothing.
class Attributes {
 public:
  virtual ~Attributes() = default;
  [[nodiscard]] virtual std::optional<std::int64_t> integer(const char* name) const = 0;
  [[nodiscard]] virtual std::optional<float> number(const char* name) const = 0;
  [[nodiscard]] virtual std::optional<std::string> text(const char* name) const = 0;
};

/// Throws InvalidArgument unless the node was written for a known version of the operators.
void check_version(const Attributes& attributes);

/// The operator's keys, or values, are a past and a view of new ones, joined along `axis`.
struct Join {
  IndexMap new_view;
  int axis = 0;
};

/// Its options lack q_offset.
struct AttentionSpec : bindings::AttentionViews {
  explicit AttentionSpec(const Attributes& attributes);

  IndexMap out_shape;
  std::array<std::optional<Join>, 2> joins;  ///< Of K and of V.
  std::optional<Extent> q_offset;
};

}  // namespace foveal::ort
