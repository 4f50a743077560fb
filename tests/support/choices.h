// The config behind a choice.
#pragma once

#include <stdexcept>

#include "kernels/registry.h"

namespace foveal::testing {

template <class Config, class Problem>
Config config_of(const planner::Choice<Problem>& choice) {
  const auto* configured =
      choice.add_launches.template target<planner::Configured<Config, Problem>>();
  if (configured == nullptr) throw std::logic_error("the choice is " + choice.summary.kernel);
  return configured->config;
}

}  // namespace foveal::testing
