#include "signature.h"

#include <algorithm>
#include <sstream>

namespace foveal::openvino {
namespace {

/// In the order of Role.
constexpr std::array<std::string_view, 14> kRoleNames{
    "q",     "k",     "v",        "mask",  "sinks", "scale",  "blocks",
    "cache", "table", "beam_idx", "new_k", "new_v", "marker", "out"};

}  // namespace

Signature::Signature(const std::string& text) {
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    const std::size_t colon = word.find(':');
    const std::size_t role =
        std::ranges::find(kRoleNames, word.substr(0, colon)) - kRoleNames.begin();
    if (role == kRoles) refuse("attribute signature has the unknown word " + word);
    if (colon != std::string::npos) {
      if (!steps_[role].emplace_back(word.substr(colon + 1), count_).constant) ++count_;
    } else {
      if (places_[role]) refuse("attribute signature has " + word + " twice");
      places_[role] = count_++;
    }
  }

  const bool cached = has(Role::cache);
  const bool repeats_result = std::ranges::any_of(
      steps(Role::out), [](const Step& step) { return step.kind == Step::Kind::broadcast; });
  if (!has(Role::q) || has(Role::k) == cached || has(Role::v) == cached ||
      has(Role::new_k) != cached || has(Role::new_v) != cached || has(Role::table) != cached ||
      (has(Role::beam_idx) && !cached) || (has(Role::blocks) && !has(Role::mask)) ||
      has(Role::out) || repeats_result) {
    refuse("attribute signature does not describe an attention: " + text);
  }
}

void Signature::check(const Ports& inputs) const {
  if (inputs.size() == count_) return;
  refuse("attribute signature names " + std::to_string(count_) + " inputs, but the node has " +
         std::to_string(inputs.size()));
}

const Port* Signature::find(Role role, const Ports& inputs) const {
  return has(role) ? &inputs[*places_[static_cast<int>(role)]] : nullptr;
}

}  // namespace foveal::openvino
