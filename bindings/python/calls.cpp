#include "calls.h"

namespace foveal::python {
namespace {

struct AttentionInput {
  std::string_view name;
  TensorView AttentionArgs::*view;
  bool may_be_number = false;
};

constexpr std::array<AttentionInput, 15> kAttentionInputs = {{
    {"q", &AttentionArgs::q},
    {"k", &AttentionArgs::k},
    {"v", &AttentionArgs::v},
    {"mask", &AttentionArgs::mask},
    {"alibi", &AttentionArgs::alibi},
    {"sinks", &AttentionArgs::sinks},
    {"cu_seqlens_q", &AttentionArgs::cu_seqlens_q},
    {"cu_seqlens_k", &AttentionArgs::cu_seqlens_k},
    {"kv_lens", &AttentionArgs::kv_lens},
    {"kv_starts", &AttentionArgs::kv_starts},
    {"page_table", &AttentionArgs::page_table},
    {"beam_table", &AttentionArgs::beam_table},
    {"q_scale", &AttentionArgs::q_scale, true},
    {"k_scale", &AttentionArgs::k_scale, true},
    {"v_scale", &AttentionArgs::v_scale, true},
}};

Causal causal_of(const Argument& argument) {
  if (!nb::isinstance<nb::str>(argument.value)) {
    return argument.boolean() ? Causal::bottom_right : Causal::none;
  }
  return argument.choice({"bottom_right", "top_left"}) == 0 ? Causal::bottom_right
                                                            : Causal::top_left;
}

Window window_of(const Argument& argument) {
  if (argument.value.is_none()) return {};
  const auto [left, right] = argument.pair("(left, right)");
  return {left.optional_integer(), right.optional_integer()};
}

void read_output(Call& call, const Argument& argument, TensorView& view, nb::object& object) {
  view = call.write(argument.value, argument.name);
  if (view) object = nb::borrow(argument.value);
}

/// Gives an `out` that the caller left out its shape, and checks one that was given.
void settle_out(const Call& call, TensorView& out, const TensorView& by_default, DType asked) {
  if (!out) {
    out = by_default;
    if (asked != DType::none) out.dtype = asked;
  } else if (asked != DType::none && asked != out.dtype) {
    throw InvalidType(std::string(call.operation()) + ": out has dtype " +
                      std::string(to_string(out.dtype)) + "; expected out_dtype, " +
                      std::string(to_string(asked)));
  }
}

}  // namespace

AttentionCall::AttentionCall(nb::handle positional, nb::handle kwargs, const Settings* planned) {
  if (planned != nullptr) settings = *planned;
  for_each_argument(call.operation(), {"q", "k", "v"}, positional, kwargs,
                    [&](const Argument& one) {
                      return read_array(one) || (planned == nullptr && read_option(one));
                    });
  const AttentionResults by_default = attention_results(args, settings.options);
  settle_out(call, args.out, by_default.out, settings.out_dtype);
  if (settings.return_lse && !args.lse) args.lse = by_default.lse;
  settings.out_dtype = args.out.dtype;
  settings.return_lse = static_cast<bool>(args.lse);
}

bool AttentionCall::read_array(const Argument& argument) {
  const std::string_view name = argument.name;
  if (name == "mask" && nb::isinstance<nb::tuple>(argument.value) &&
      nb::hasattr(argument.value, "blocks")) {
    const auto [mask, blocks] = argument.pair("a PreparedMask");
    if (mask.value.is_none() || blocks.value.is_none())
      argument.wrong_type("what prepare_mask() returns");
    args.mask = call.read(mask.value, "mask");
    args.mask_blocks = call.read(blocks.value, "mask_blocks");
    return true;
  }
  for (const AttentionInput& input : kAttentionInputs) {
    if (input.name != name) continue;
    args.*input.view = input.may_be_number ? call.read_or_fill(argument.value, argument.name)
                                           : call.read(argument.value, argument.name);
    return true;
  }
  if (name == "out") {
    read_output(call, argument, args.out, out_);
  } else if (name == "lse") {
    read_output(call, argument, args.lse, lse_);
  } else if (name == "workspace") {
    call.use_workspace(argument.value);
  } else if (name == "q_offset" && !argument.is_scalar()) {
    args.q_offset = call.read(argument.value, argument.name);
  } else {
    return false;
  }
  return true;
}

bool AttentionCall::read_option(const Argument& argument) {
  const std::string_view name = argument.name;
  AttentionOptions& options = settings.options;
  if (name == "causal") {
    options.causal = causal_of(argument);
  } else if (name == "layout") {
    options.layout = argument.layout();
  } else if (name == "scale") {
    options.scale = argument.optional_real();
  } else if (name == "window") {
    options.window = window_of(argument);
  } else if (name == "q_offset") {
    options.q_offset = argument.integer();
  } else if (name == "softcap") {
    options.softcap = argument.optional_real();
  } else if (name == "max_seqlen_q") {
    options.max_seqlen_q = argument.optional_integer();
  } else if (name == "max_seqlen_k") {
    options.max_seqlen_k = argument.optional_integer();
  } else if (name == "batch_invariant") {
    options.batch_invariant = argument.boolean();
  } else if (name == "return_lse") {
    settings.return_lse = argument.boolean();
  } else if (name == "out_dtype") {
    if (!argument.value.is_none()) settings.out_dtype = argument.dtype();
  } else {
    return read_plan_option(argument, options.plan);
  }
  return true;
}

nb::object AttentionCall::results() {
  if (!out_) out_ = call.allocate(args.out);
  if (!args.lse) return out_;
  if (!lse_) lse_ = call.allocate(args.lse);
  return nb::make_tuple(out_, lse_);
}

MatmulCall::MatmulCall(nb::handle positional, nb::handle kwargs, const Settings* planned) {
  if (planned != nullptr) settings = *planned;
  for_each_argument(call.operation(), {"a", "b"}, positional, kwargs, [&](const Argument& one) {
    return read_array(one) || (planned == nullptr && read_option(one));
  });
  settle_out(call, args.out, matmul_result(args), settings.out_dtype);
  settings.out_dtype = args.out.dtype;
}

bool MatmulCall::read_array(const Argument& argument) {
  const std::string_view name = argument.name;
  if (name == "out") {
    read_output(call, argument, args.out, out_);
  } else if (name == "workspace") {
    call.use_workspace(argument.value);
  } else if (name == "a" || name == "b" || name == "c" || name == "bias") {
    TensorView& view = name == "a"   ? args.a
                       : name == "b" ? args.b
                       : name == "c" ? args.c
                                     : args.bias;
    view = call.read(argument.value, argument.name);
  } else {
    return false;
  }
  return true;
}

bool MatmulCall::read_option(const Argument& argument) {
  const std::string_view name = argument.name;
  MatmulOptions& options = settings.options;
  if (name == "alpha") {
    options.alpha = argument.real();
  } else if (name == "beta") {
    options.beta = argument.real();
  } else if (name == "deterministic") {
    options.deterministic = argument.boolean();
  } else if (name == "out_dtype") {
    if (!argument.value.is_none()) settings.out_dtype = argument.dtype();
  } else {
    return read_plan_option(argument, options.plan);
  }
  return true;
}

nb::object MatmulCall::results() {
  if (!out_) out_ = call.allocate(args.out);
  return out_;
}

}  // namespace foveal::python
