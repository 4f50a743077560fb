#include "foveal/matmul.h"

#include "api/faults.h"
#include "api/host_indices.h"
#include "api/prepared.h"

namespace foveal {

using portable::MatmulProblem;

template <>
struct api::Operation<MatmulProblem> {
  using P = MatmulProblem;
  static constexpr const char* kName = "matmul";
  static constexpr std::array<Field<P, portable::Array>, 8> kArrays = {{{"a", &P::a},
                                                                        {"b", &P::b},
                                                                        {"out", &P::out},
                                                                        {"c", &P::c},
                                                                        {"bias", &P::bias},
                                                                        {"a_scale", &P::a_scale},
                                                                        {"b_scale", &P::b_scale},
                                                                        {"b_zero", &P::b_zero}}};
  static constexpr std::array<Field<P, portable::Indices>, 1> kIndices = {
      {{"offsets", &P::offsets}}};
};

namespace {

using PreparedMatmul = api::Prepared<MatmulProblem>;

void check_data(const MatmulProblem& problem, const MatmulArgs& args, const Context& context) {
  core::check_addresses(args);
  if (!args.offsets || !api::checks_indices(args.a.device)) return;
  api::HostIndices host(args.a.device, context.stream);
  portable::Indices offsets = problem.offsets;
  host.fetch(offsets, problem.groups + 1);
  core::check_offsets(offsets, problem.groups, args.a.shape[0]);
}

void launch(const PreparedMatmul& prepared, core::MatmulCall& call, const MatmulArgs& args,
            const Context& context) {
  call.problem.clears_out = args.offsets && args.clear_unowned_out;
  if (args.offsets) call.problem.faults = api::raise_faults(args.a.device, context.stream);
  prepared.run(core::named_arrays(args), context, call.launches(),
               [&](std::int64_t index) { return call.launch(index); });
}

}  // namespace

struct MatmulPlan::Impl {
  MatmulOptions options;
  std::shared_ptr<const PreparedMatmul> prepared;
};

MatmulPlan::MatmulPlan(const MatmulArgs& args, const MatmulOptions& options)
    : impl_(std::make_shared<Impl>(
          Impl{options, PreparedMatmul::get(core::validate(args, options).problem, args.a.device,
                                            options.plan)})) {}

std::size_t MatmulPlan::workspace_bytes() const { return impl_->prepared->workspace_bytes(); }

PlanReport MatmulPlan::report() const { return impl_->prepared->report(); }

void MatmulPlan::run(const MatmulArgs& args, const Context& context) const {
  core::MatmulCall call = core::validate(args, impl_->options);
  impl_->prepared->adopt(call.problem, args.a.device);
  check_data(call.problem, args, context);
  launch(*impl_->prepared, call, args, context);
}

void matmul(const MatmulArgs& args, const MatmulOptions& options, const Context& context) {
  core::MatmulCall call = core::validate(args, options);
  check_data(call.problem, args, context);
  launch(*PreparedMatmul::get(call.problem, args.a.device, options.plan), call, args, context);
}

void grouped_matmul(const MatmulArgs& args, const MatmulOptions& options, const Context& context) {
  core::Checks("grouped_matmul").required({"offsets", args.offsets});
  matmul(args, options, context);
}

PlanReport explain_matmul(const MatmulArgs& args, const MatmulOptions& options,
                          const DeviceModel& device) {
  return api::explain(core::validate(args, options).problem, device, options.plan);
}

}  // namespace foveal
