#include "cuda/host/launcher.h"

namespace foveal::cuda {
namespace {

using planner::MatmulChoice;
using portable::MatmulProblem;

class Family final : public MatmulLauncher {
 public:
  [[nodiscard]] bool accepts(const std::any& /*config*/) const override { return false; }

  [[nodiscard]] KernelSource source(const MatmulProblem& /*problem*/,
                                    const MatmulChoice& /*choice*/) const override {
    return {};
  }

  [[nodiscard]] std::unique_ptr<planner::MatmulExecutable> prepare(
      const MatmulProblem& /*problem*/, const MatmulChoice& /*choice*/,
      const Kernel& /*kernel*/) const override {
    return nullptr;
  }
};

}  // namespace

const MatmulLauncher& general_matmul_launcher() {
  static const Family family;
  return family;
}

}  // namespace foveal::cuda
