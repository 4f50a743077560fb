// What the host side of a kernel family offers to the back end.
#pragma once

#include <any>
#include <memory>

#include "cuda/host/kernel.h"
#include "plan/backend.h"

namespace foveal::cuda {

/// Wherever a launcher is given a problem, the arguments in Choice::copies have been repacked.
/// The device's context is current in prepare() and in its executable's run().
template <class Problem, class Choice>
class Launcher {
 public:
  virtual ~Launcher() = default;

  /// Whether Choice::config is this family's.
  [[nodiscard]] virtual bool accepts(const std::any& config) const = 0;
  /// Makes no driver call, and depends on no length or batch size.
  [[nodiscard]] virtual KernelSource source(const Problem& problem, const Choice& choice) const = 0;
  /// `kernel` is source(), loaded. The addresses in `problem` may be null.
  [[nodiscard]] virtual std::unique_ptr<planner::Executable<Problem>> prepare(
      const Problem& problem, const Choice& choice, const Kernel& kernel) const = 0;
};

using AttentionLauncher = Launcher<portable::AttentionProblem, planner::AttentionChoice>;
using MatmulLauncher = Launcher<portable::MatmulProblem, planner::MatmulChoice>;

// Each is defined in the file of its name under launchers/.
const AttentionLauncher& hopper_attention_launcher();
const AttentionLauncher& decode_launcher();
const AttentionLauncher& general_attention_launcher();
const MatmulLauncher& hopper_matmul_launcher();
const MatmulLauncher& general_matmul_launcher();

}  // namespace foveal::cuda
