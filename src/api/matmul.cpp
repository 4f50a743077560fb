#include "foveal/matmul.h"

#include "api/prepared.h"

namespace foveal {

using portable::MatmulProblem;

template <>
struct api::Operation<MatmulProblem> {
  using P = MatmulProblem;
  static constexpr const char* kName = "matmul";
  static constexpr std::array<Field<P, portable::Array>, 5> kArrays = {
      {{"a", &P::a}, {"b", &P::b}, {"out", &P::out}, {"c", &P::c}, {"bias", &P::bias}}};
  static constexpr std::array<Field<P, portable::Indices>, 0> kIndices{};
};

namespace {

using PreparedMatmul = api::Prepared<MatmulProblem>;

void launch(const PreparedMatmul& prepared, const core::MatmulCall& call, const MatmulArgs& args,
            const Context& context) {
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
  core::check_addresses(args);
  launch(*impl_->prepared, call, args, context);
}

void matmul(const MatmulArgs& args, const MatmulOptions& options, const Context& context) {
  const core::MatmulCall call = core::validate(args, options);
  core::check_addresses(args);
  launch(*PreparedMatmul::get(call.problem, args.a.device, options.plan), call, args, context);
}

PlanReport explain_matmul(const MatmulArgs& args, const MatmulOptions& options,
                          const DeviceModel& device) {
  return api::explain(core::validate(args, options).problem, device, options.plan);
}

}  // namespace foveal
