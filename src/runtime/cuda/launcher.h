// What the host side of a kernel family offers to the back end.
#pragma once

#include <memory>
#include <typeinfo>

#include "runtime/cuda/kernel.h"
#include "runtime/runtime.h"

namespace foveal::cuda {

/// Wherever a launcher is given a problem, the arguments in Choice::copies have been repacked.
/// The device's context is current in `prepare` and in its executable's run().
template <class Problem, class Choice>
struct Launcher {
  /// That of Choice::config, if the choice is this family's.
  const std::type_info& config_type;
  /// Makes no driver call, and depends on no length or batch size.
  KernelSource (*source)(const Choice& choice);
  /// `kernel` is `source`, loaded. The addresses in `problem` may be null.
  std::unique_ptr<planner::Executable<Problem>> (*prepare)(const Problem& problem,
                                                           const Choice& choice,
                                                           const Kernel& kernel);

  /// `Launch` is an executable that is constructed from the arguments of `prepare`.
  template <class Config, class Launch>
  static constexpr Launcher of(KernelSource (*source)(const Choice&)) {
    return {typeid(Config), source,
            [](const Problem& problem, const Choice& choice,
               const Kernel& kernel) -> std::unique_ptr<planner::Executable<Problem>> {
              return std::make_unique<Launch>(problem, choice, kernel);
            }};
  }
};

using AttentionLauncher = Launcher<portable::AttentionProblem, planner::AttentionChoice>;
using MatmulLauncher = Launcher<portable::MatmulProblem, planner::MatmulChoice>;

// Each is defined in the file of its name under launchers/.
extern const AttentionLauncher kHopperAttention;
extern const AttentionLauncher kDecode;
extern const AttentionLauncher kAmpereAttention;
extern const MatmulLauncher kHopperMatmul;
extern const MatmulLauncher kAmpereMatmul;

}  // namespace foveal::cuda
