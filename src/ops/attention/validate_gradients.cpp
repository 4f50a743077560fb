#include "ops/attention/validate_gradients.h"

#include <algorithm>
#include <array>

#include "base/views.h"
#include "ops/attention/validate.h"

namespace foveal::core {
namespace {

constexpr const Checks& check = kBackwardChecks;

bool is_floating(DType dtype) {
  return dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f32;
}

void check_gradient(Named gradient, Named of) {
  if (!gradient.view) return;
  if (!of.view) check.fail(gradient.name, " is given, but ", of.name, " is not");
  check.floating(gradient);
  if (!std::ranges::equal(gradient.view.sizes(), of.view.sizes())) {
    check.fail(gradient.name, " has shape ", gradient.view.sizes(), "; expected ", of.name, "'s, ",
               of.view.sizes());
  }
}

/// With axes of size 1 in front, as broadcasting adds them.
TensorView with_rank(Named array, int rank) {
  std::array<std::int64_t, 4> shape{1, 1, 1, 1};
  std::ranges::copy(array.view.sizes(), shape.begin() + (rank - array.view.rank));
  return check.broadcast(array, std::span<const std::int64_t>(shape).first(rank), "");
}

void read_summed(Named gradient, Axes axes, portable::Array& array,
                 portable::GradientSizes& sizes) {
  if (!gradient.view) return;
  const TensorView view = with_rank(gradient, std::max(axes.head, axes.dim) + 1);
  const auto size = [&](int axis) {
    return check.bounded(gradient.name, size_on(view, axis), portable::kOpen);
  };
  array = to_array(view, axes);
  sizes = {size(axes.batch), size(axes.head), size(axes.seq), size(axes.dim)};
}

}  // namespace

std::vector<Named> named_arrays(const AttentionArgs& args, const AttentionGradients& gradients) {
  const auto forward = named_arrays(args);
  std::vector<Named> arrays(forward.begin(), forward.end());
  for (const Named gradient : {Named{"grad_out", gradients.out},
                               {"grad_lse", gradients.lse},
                               {"grad_q", gradients.q},
                               {"grad_k", gradients.k},
                               {"grad_v", gradients.v},
                               {"grad_mask", gradients.mask},
                               {"grad_sinks", gradients.sinks}}) {
    arrays.push_back(gradient);
  }
  return arrays;
}

portable::GradientProblem validate(const AttentionArgs& args, const AttentionGradients& gradients,
                                   const AttentionOptions& options) {
  const Named grad_out{"grad_out", gradients.out};
  const Named grad_q{"grad_q", gradients.q};
  const Named grad_k{"grad_k", gradients.k};
  const Named grad_v{"grad_v", gradients.v};
  const Named grad_mask{"grad_mask", gradients.mask};
  const Named grad_sinks{"grad_sinks", gradients.sinks};
  for (const Named array :
       {Named{"out", args.out}, {"lse", args.lse}, grad_out, grad_q, grad_k, grad_v}) {
    check.required(array);
  }
  if (args.key_indices) check.fail("key_indices has no backward pass; give the keys as a mask");
  portable::GradientProblem g{.forward = validate(args, options)};
  if (const char* pieces = g.forward.pieces())
    check.fail("there is no backward pass with ", pieces);
  g.forward.seed = options.seed.value_or(0);

  const std::vector<Named> arrays = named_arrays(args, gradients);
  check.views(arrays);
  check_gradient(grad_out, {"out", args.out});
  check_gradient({"grad_lse", gradients.lse}, {"lse", args.lse});
  check_gradient(grad_q, {"q", args.q});
  check_gradient(grad_k, {"k", args.k});
  check_gradient(grad_v, {"v", args.v});
  check_gradient(grad_mask, {"mask", args.mask});
  check_gradient(grad_sinks, {"sinks", args.sinks});
  if (gradients.mask && args.mask.dtype == DType::boolean) {
    check.fail<InvalidType>("grad_mask is given, but mask is bool; expected an additive one");
  }
  check.addresses(arrays);
  for (const Named written : {grad_q, grad_k, grad_v, grad_mask, grad_sinks}) {
    check.writable(written);
    check.apart(written, arrays);
  }

  const bool packed = static_cast<bool>(args.cu_seqlens_q);
  const Axes q_axes = axes_of(options.layout, packed);
  const Axes kv_axes = axes_of(options.layout, static_cast<bool>(args.cu_seqlens_k));
  g.out = to_array(gradients.out, q_axes);
  g.lse = to_array(gradients.lse, lse_axes(packed));
  g.q = to_array(gradients.q, q_axes);
  g.k = to_array(gradients.k, kv_axes);
  g.v = to_array(gradients.v, kv_axes);
  read_summed(grad_mask, {0, 1, 2, 3}, g.mask, g.mask_sizes);
  read_summed(grad_sinks, {0, 1}, g.sinks, g.sinks_sizes);
  return g;
}

}  // namespace foveal::core

namespace foveal {

AttentionGradients attention_gradients(const AttentionArgs& args, const AttentionOptions& options) {
  const DType by_default = attention_results(args, options).out.dtype;
  const auto like = [&](core::Named array) {
    core::check.view(array);
    const TensorView& view = array.view;
    if (!view || view.dtype == DType::boolean) return TensorView();
    const DType dtype = core::is_floating(view.dtype) ? view.dtype : by_default;
    return TensorView::row_major(nullptr, dtype, view.sizes(), view.device);
  };
  return {.q = like({"q", args.q}),
          .k = like({"k", args.k}),
          .v = like({"v", args.v}),
          .mask = like({"mask", args.mask}),
          .sinks = like({"sinks", args.sinks})};
}

}  // namespace foveal
