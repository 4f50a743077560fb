#include "cuda/host/launcher.h"

namespace foveal::cuda {
namespace {

using planner::AttentionChoice;
using portable::AttentionProblem;

class Family final : public AttentionLauncher {
 public:
  [[nodiscard]] bool accepts(const std::any& /*config*/) const override { return false; }

  [[nodiscard]] KernelSource source(const AttentionProblem& /*problem*/,
                                    const AttentionChoice& /*choice*/) const override {
    return {};
  }

  [[nodiscard]] std::unique_ptr<planner::AttentionExecutable> prepare(
      const AttentionProblem& /*problem*/, const AttentionChoice& /*choice*/,
      const Kernel& /*kernel*/) const override {
    return nullptr;
  }
};

}  // namespace

const AttentionLauncher& decode_launcher() {
  static const Family family;
  return family;
}

}  // namespace foveal::cuda
