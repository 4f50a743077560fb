// The attribute `signature` of FovealAttention: what each input is, and the steps that it takes.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "steps.h"

namespace foveal::openvino {

enum class Role {
  q,
  k,
  v,
  mask,
  sinks,
  scale,
  blocks,
  cache,
  table,
  beam_idx,
  new_k,
  new_v,
  marker,
  out
};

class Signature {
 public:
  explicit Signature(const std::string& text);

  /// Throws unless there is as many inputs as it names.
  void check(const Ports& inputs) const;
  /// Null if the node has none.
  [[nodiscard]] const Port* find(Role role, const Ports& inputs) const;
  [[nodiscard]] Steps steps(Role role) const { return steps_[static_cast<int>(role)]; }

 private:
  static constexpr std::size_t kRoles = static_cast<int>(Role::out) + 1;

  [[nodiscard]] bool has(Role role) const { return places_[static_cast<int>(role)].has_value(); }

  std::array<std::optional<std::size_t>, kRoles> places_;
  std::array<std::vector<Step>, kRoles> steps_;
  std::size_t count_ = 0;
};

}  // namespace foveal::openvino
