#include "foveal/attention_backward.h"

#include "api/backends.h"
#include "api/workspace.h"
#include "kernels/attention/cpu/backward.h"
#include "kernels/select.h"
#include "ops/attention/indices.h"
#include "ops/attention/validate_gradients.h"
#include "runtime/cpu/parallel.h"

namespace foveal {

void attention_backward(const AttentionArgs& args, const AttentionGradients& gradients,
                        const AttentionOptions& options, const Context& context) {
  const core::Checks& check = core::kBackwardChecks;
  const portable::GradientProblem problem = core::validate(args, gradients, options);
  planner::check_options(check, options.plan);
  if (args.q.device.kind != DeviceKind::cpu) {
    check.fail("q is on ", args.q.device, "; expected cpu, the only device with a backward kernel");
  }
  if (const BackendKind forced = options.plan.backend;
      forced != BackendKind::automatic && forced != BackendKind::cpu) {
    check.fail("backend is '", to_string(forced), "'; expected 'cpu'");
  }
  core::check_indices(problem.forward, options);

  const int threads = cpu::thread_count(context);
  const auto plan = cpu::plan_backward(problem, options.plan, threads);
  const api::Workspace workspace(check, core::named_arrays(args, gradients),
                                 api::backend_for(args.q.device), plan.workspace_bytes, context);
  plan.run(problem, {0, workspace.context(), {}});
}

}  // namespace foveal
