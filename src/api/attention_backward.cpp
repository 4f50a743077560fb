#include "foveal/attention_backward.h"

#include "api/attention.h"
#include "api/backends.h"
#include "api/faults.h"
#include "api/workspace.h"
#include "kernels/attention/ampere_backward/plan.h"
#include "kernels/attention/cpu/backward.h"
#include "kernels/select.h"
#include "ops/attention/validate_gradients.h"
#include "runtime/cpu/parallel.h"

namespace foveal {
namespace {

constexpr const core::Checks& check = core::kBackwardChecks;

void check_device(const portable::AttentionProblem& problem, Device device, BackendKind forced) {
  const bool on_cuda = device.kind == DeviceKind::cuda;
  if (!on_cuda && device.kind != DeviceKind::cpu) {
    check.fail("q is on ", device, ", which has no backward kernel; expected cpu or cuda");
  }
  const bool suits = on_cuda ? forced == BackendKind::cuda || forced == BackendKind::hopper
                             : forced == BackendKind::cpu;
  if (forced != BackendKind::automatic && !suits) {
    check.fail("backend is '", to_string(forced), "', which cannot run on ", device);
  }
  if (const char* lacking = on_cuda ? cuda::backward_lacks(problem) : nullptr) {
    check.fail("only the CPU's backward kernel takes ", lacking, ", and q is on ", device);
  }
}

/// The kernels of `cuda` run on Hopper too.
DeviceModel model_for(const planner::Backend& backend, Device device, const PlanOptions& options) {
  DeviceModel model = backend.usable_model(device.index);
  if (options.backend == BackendKind::hopper && model.backend != options.backend) {
    check.fail("backend is 'hopper', which cannot run on ", model.name);
  }
  if (options.backend == BackendKind::cuda) model.backend = options.backend;
  model.compute_units = options.compute_units.value_or(model.compute_units);
  return model;
}

}  // namespace

void attention_backward(const AttentionArgs& args, const AttentionGradients& gradients,
                        const AttentionOptions& options, const Context& context) {
  portable::GradientProblem problem = core::validate(args, gradients, options);
  const Device device = args.q.device;
  planner::check_options(check, options.plan);
  check_device(problem.forward, device, options.plan.backend);
  const planner::Backend& backend = api::backend_for(device);
  api::check_indices(problem.forward, options, device, context.stream);

  const auto plan = device.kind == DeviceKind::cpu
                        ? cpu::plan_backward(problem, options.plan, cpu::thread_count(context))
                        : cuda::plan_backward(problem, model_for(backend, device, options.plan));
  std::vector<void*> loaded;
  loaded.reserve(plan.builds.size());
  for (const auto& build : plan.builds) loaded.push_back(backend.load(build, device.index));
  problem.forward.faults = api::raise_faults(device, context.stream);
  const api::Workspace workspace(check, core::named_arrays(args, gradients), backend,
                                 plan.workspace_bytes, context);
  plan.run(problem, {device.index, workspace.context(), loaded});
}

}  // namespace foveal
