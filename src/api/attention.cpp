#include "foveal/attention.h"

#include "api/attention.h"
#include "api/faults.h"
#include "api/host_indices.h"
#include "api/prepared.h"
#include "ops/attention/indices.h"

namespace foveal {

using portable::AttentionProblem;

template <>
struct api::Operation<AttentionProblem> {
  using P = AttentionProblem;
  static constexpr const char* kName = "attention";
  static constexpr std::array<Field<P, portable::Array>, 16> kArrays = {
      {{"q", &P::q},
       {"k", &P::k},
       {"v", &P::v},
       {"q_rope", &P::q_rope},
       {"k_rope", &P::k_rope},
       {"out", &P::out},
       {"lse", &P::lse},
       {"mask", &P::mask},
       {"mask_blocks", &P::mask_blocks},
       {"draft_mask", &P::draft_mask},
       {"key_indices", &P::key_indices},
       {"alibi", &P::alibi},
       {"sinks", &P::sinks},
       {"q_scale", &P::q_scale},
       {"k_scale", &P::k_scale},
       {"v_scale", &P::v_scale}}};
  static constexpr std::array<Field<P, portable::Indices>, 8> kIndices = {
      {{"cu_seqlens_q", &P::cu_seqlens_q},
       {"cu_seqlens_k", &P::cu_seqlens_k},
       {"kv_lens", &P::kv_lens},
       {"kv_starts", &P::kv_starts},
       {"q_offset", &P::q_offsets},
       {"seed", &P::seeds},
       {"page_table", &P::page_table},
       {"beam_table", &P::beam_table}}};
};

void api::check_indices(const AttentionProblem& given, const AttentionOptions& options,
                        Device device, void* stream) {
  const bool indexed =
      !given.uniform() || given.page_table || given.beam_table || given.key_indices;
  if (!indexed || !checks_indices(device)) return;
  AttentionProblem problem = given;
  HostIndices host(device, stream);
  for (const auto& field : Operation<AttentionProblem>::kIndices) {
    portable::Indices& indices = problem.*field.member;
    const bool bounds = &indices == &problem.cu_seqlens_q || &indices == &problem.cu_seqlens_k;
    host.fetch(indices, problem.batch + (bounds ? 1 : 0));
  }
  if (problem.key_indices) {
    host.fetch(problem.key_indices, problem.batch, problem.q_extent, problem.top_k);
    host.fetch(problem.draft_mask, problem.batch, problem.q_extent, problem.q_len);
  }
  core::check_indices(problem, options);
}

namespace {

using PreparedAttention = api::Prepared<AttentionProblem>;

void check_data(const AttentionProblem& problem, const AttentionArgs& args,
                const AttentionOptions& options, const Context& context) {
  core::check_addresses(args);
  api::check_indices(problem, options, args.q.device, context.stream);
}

void launch(const PreparedAttention& prepared, AttentionProblem& problem, const AttentionArgs& args,
            const AttentionOptions& options, const Context& context) {
  problem.seed = options.seed.value_or(0);
  problem.faults = api::raise_faults(args.q.device, context.stream);
  problem.clears_out = args.cu_seqlens_q && args.clear_unowned_out;
  problem.clears_lse = args.cu_seqlens_q && args.clear_unowned_lse && args.lse;
  prepared.run(core::named_arrays(args), context, 1,
               [&](std::int64_t) -> const AttentionProblem& { return problem; });
}

}  // namespace

struct AttentionPlan::Impl {
  AttentionOptions options;
  std::shared_ptr<const PreparedAttention> prepared;
};

AttentionPlan::AttentionPlan(const AttentionArgs& args, const AttentionOptions& options)
    : impl_(std::make_shared<Impl>(Impl{
          options,
          PreparedAttention::get(core::validate(args, options), args.q.device, options.plan)})) {}

std::size_t AttentionPlan::workspace_bytes() const { return impl_->prepared->workspace_bytes(); }

PlanReport AttentionPlan::report() const { return impl_->prepared->report(); }

void AttentionPlan::run(const AttentionArgs& args, const Context& context) const {
  const PreparedAttention& prepared = *impl_->prepared;
  AttentionProblem problem = core::validate(args, impl_->options);
  problem.v_within_k &= prepared.problem().v_within_k;
  prepared.adopt(problem, args.q.device);
  check_data(problem, args, impl_->options, context);
  launch(prepared, problem, args, impl_->options, context);
}

void attention(const AttentionArgs& args, const AttentionOptions& options, const Context& context) {
  AttentionProblem problem = core::validate(args, options);
  check_data(problem, args, options, context);
  launch(*PreparedAttention::get(problem, args.q.device, options.plan), problem, args, options,
         context);
}

PlanReport explain_attention(const AttentionArgs& args, const AttentionOptions& options,
                             const DeviceModel& device) {
  return api::explain(core::validate(args, options), device, options.plan);
}

}  // namespace foveal
