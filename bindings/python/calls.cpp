// A new parameter goes at the end of its list, because programs that torch has stored pass the
// operators' arguments in this order. Then run tests/python/shipping/test_public_api.py.
#include "calls.h"

#include <limits>

#include "functions.h"

namespace foveal::python {

template <>
struct Spelling<Activation> : NoneByDefault {
  static std::string type() { return "Activation"; }
  static Activation read(const Argument& argument) {
    constexpr auto kNames =
        std::to_array<std::string_view>({"relu", "gelu", "gelu_tanh", "silu", "swiglu"});
    return static_cast<Activation>(argument.value.is_none() ? 0 : 1 + argument.choice(kNames));
  }
};

namespace {

void read_mask(AttentionCall& parsed, const Argument& argument) {
  if (!nb::isinstance<nb::tuple>(argument.value) || !nb::hasattr(argument.value, "_check")) {
    parsed.args.mask = parsed.call.read(argument.value, "mask");
    return;
  }
  const auto [mask, blocks] = argument.pair("a PreparedMask");
  if (mask.value.is_none() || blocks.value.is_none())
    argument.wrong_type("what prepare_mask() returns");
  call_method(argument.value, "_check");
  parsed.args.mask = parsed.call.read(mask.value, "mask");
  parsed.args.mask_blocks = parsed.call.read(blocks.value, "mask_blocks");
}

template <auto kFunction>
void read_into(AttentionCall& parsed, const Argument& argument) {
  parsed.args.*kFunction = read_function(parsed.call, argument);
}

Parameters<AttentionCall> attention_parameters() {
  using Args = AttentionArgs;
  using Options = AttentionOptions;
  Parameters<AttentionCall> p("attention");
  p.operand<&Args::q>("q");
  p.operand<&Args::k>("k");
  p.operand<&Args::v>("v");
  p.array("mask", "Mask", read_mask);
  p.input<&Args::alibi>("alibi");
  p.input<&Args::sinks>("sinks");
  p.input<&Args::q_offset>("q_offset");
  p.input<&Args::cu_seqlens_q>("cu_seqlens_q");
  p.input<&Args::cu_seqlens_k>("cu_seqlens_k");
  p.input<&Args::kv_lens>("kv_lens");
  p.input<&Args::kv_starts>("kv_starts");
  p.input<&Args::page_table>("page_table");
  p.input<&Args::beam_table>("beam_table");
  p.scale<&Args::q_scale>("q_scale");
  p.scale<&Args::k_scale>("k_scale");
  p.scale<&Args::v_scale>("v_scale");
  p.option<&Options::layout>("layout");
  p.option<&Options::scale>("scale");
  p.option<&Options::causal>("causal");
  p.option<&Options::window>("window");
  p.option<&Options::q_offset>("q_offset");
  p.option<&Options::softcap>("softcap");
  p.option<&Options::max_seqlen_q>("max_seqlen_q");
  p.option<&Options::max_seqlen_k>("max_seqlen_k");
  p.option<&AttentionCall::Settings::return_lse>("return_lse");
  p.option<&AttentionCall::Settings::out_dtype>("out_dtype");
  p.output<&Args::out, &AttentionCall::out>("out");
  p.output<&Args::lse, &AttentionCall::lse>("lse");
  p.workspace();
  p.option<&Options::batch_invariant>("batch_invariant");
  p.plan_options();
  p.option<&Options::chunk>("chunk");
  p.input<&Args::draft_mask>("draft_mask");
  p.option<&Options::shared_prefix>("shared_prefix");
  p.input<&Args::key_indices>("key_indices");
  p.option<&Options::dropout>("dropout");
  p.input<&Args::seed>("seed");
  p.option<&Options::seed>("seed");
  p.array("score_mod", "Function", read_into<&Args::score_mod>);
  p.array("mask_mod", "Function", read_into<&Args::mask_mod>);
  p.input<&Args::q_rope>("q_rope");
  p.input<&Args::k_rope>("k_rope");
  return p;
}

nb::handle packed_weights_type() {
  static PyObject* type = nullptr;  // Not an initialiser: importing may release the GIL.
  if (type == nullptr) {
    type = nb::getattr(nb::module_::import_("foveal._weights"), "PackedWeights").release().ptr();
  }
  return type;
}

void read_weights(MatmulCall& parsed, const Argument& argument) {
  nb::handle b = argument.value;
  if (b.type().is(packed_weights_type())) {
    parsed.packed = b;
    b = parsed.call.keep(b.attr("codes"));
  }
  parsed.args.b = parsed.call.read(b, "b");
}

/// A PackedWeights stands for b, b_scale, b_zero and b_packing.
void read_packed_parts(MatmulCall& parsed) {
  Call& call = parsed.call;
  MatmulArgs& args = parsed.args;
  if (args.b_scale || args.b_zero || args.b_packing != 0) {
    const char* name = args.b_scale ? "b_scale" : args.b_zero ? "b_zero" : "b_packing";
    throw InvalidArgument(Argument{call.operation(), name}.title() +
                          " is given, but b is a PackedWeights, which has its own");
  }
  args.b_scale = call.read(call.keep(parsed.packed.attr("scales")), "b's scales");
  args.b_zero = call.read(call.keep(parsed.packed.attr("zeros")), "b's zeros");
  args.b_packing =
      Argument{call.operation(), "b's version", parsed.packed.attr("version")}.small_integer();
}

void add_forms(Parameters<MatmulCall>& p) {
  p.scale<&MatmulArgs::a_scale>("a_scale");
  p.scale<&MatmulArgs::b_scale>("b_scale");
  p.input<&MatmulArgs::b_zero>("b_zero");
  p.option<&MatmulArgs::b_packing>("b_packing");
  p.option<&MatmulOptions::activation>("activation");
}

Parameters<MatmulCall> matmul_parameters() {
  using Args = MatmulArgs;
  using Options = MatmulOptions;
  Parameters<MatmulCall> p("matmul");
  p.operand<&Args::a>("a");
  p.operand<&Args::b>("b", read_weights);
  p.input<&Args::c>("c");
  p.input<&Args::bias>("bias");
  p.option<&Options::alpha>("alpha");
  p.option<&Options::beta>("beta");
  p.option<&MatmulCall::Settings::out_dtype>("out_dtype");
  p.output<&Args::out, &MatmulCall::out>("out");
  p.workspace();
  p.option<&Options::deterministic>("deterministic");
  p.plan_options();
  add_forms(p);
  return p;
}

Parameters<MatmulCall> grouped_matmul_parameters() {
  using Args = MatmulArgs;
  Parameters<MatmulCall> p("grouped_matmul");
  p.operand<&Args::a>("a");
  p.operand<&Args::b>("b", read_weights);
  p.operand<&Args::offsets>("offsets");
  p.input<&Args::bias>("bias");
  p.option<&MatmulOptions::alpha>("alpha");
  add_forms(p);
  p.option<&MatmulCall::Settings::out_dtype>("out_dtype");
  p.output<&Args::out, &MatmulCall::out>("out");
  p.workspace();
  p.option<&MatmulOptions::deterministic>("deterministic");
  p.plan_options();
  return p;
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

// Never destroyed: other threads may still call while the process exits.
const Parameters<AttentionCall>& AttentionCall::parameters() {
  static const auto* const all = new Parameters(attention_parameters());
  return *all;
}

const Parameters<MatmulCall>& MatmulCall::parameters() {
  static const auto* const all = new Parameters(matmul_parameters());
  return *all;
}

const Parameters<MatmulCall>& GroupedMatmulCall::parameters() {
  static const auto* const all = new Parameters(grouped_matmul_parameters());
  return *all;
}

AttentionCall::AttentionCall(nb::handle positional, nb::handle kwargs, Call::Kind kind,
                             const Settings* planned)
    : ParsedCall(parameters().operation(), kind) {
  if (planned != nullptr) settings = *planned;
  parameters().read(*this, positional, kwargs, /*with_options=*/planned == nullptr);
  if (args.out && (args.lse || !settings.return_lse)) {
    settle_out(call, args.out, args.out, settings.out_dtype);
  } else {
    const AttentionResults by_default = attention_results(args, settings.options);
    settle_out(call, args.out, by_default.out, settings.out_dtype);
    if (settings.return_lse && !args.lse) args.lse = by_default.lse;
  }
  settings.out_dtype = args.out.dtype;
  settings.return_lse = static_cast<bool>(args.lse);
}

nb::object AttentionCall::results() {
  // Packed tokens that no sequence owns get the results of a row with no key: from the kernel, if
  // one runs.
  args.clear_unowned_out = !out;
  args.clear_unowned_lse = !lse;
  const bool no_kernel =
      args.cu_seqlens_q && (args.cu_seqlens_q.shape[0] == 1 || settings.options.max_seqlen_q == 0);
  const auto allocate = [&](TensorView& view, double unowned) {
    return no_kernel ? call.allocate_filled(view, unowned) : call.allocate(view);
  };
  if (!out) out = allocate(args.out, 0);
  if (!args.lse) return out;
  if (!lse) lse = allocate(args.lse, -std::numeric_limits<double>::infinity());
  return nb::make_tuple(out, lse);
}

MatmulCall::MatmulCall(const Parameters<MatmulCall>& declared, nb::handle positional,
                       nb::handle kwargs, Call::Kind kind, const Settings* planned)
    : ParsedCall(declared.operation(), kind) {
  if (planned != nullptr) settings = *planned;
  declared.read(*this, positional, kwargs, /*with_options=*/planned == nullptr);
  if (packed) {
    read_packed_parts(*this);
  } else if (planned != nullptr) {
    args.b_packing = planned->b_packing;
  }
  settings.b_packing = args.b_packing;
  settle_out(call, args.out, matmul_result(args, settings.options), settings.out_dtype);
  settings.out_dtype = args.out.dtype;
}

nb::object MatmulCall::results() {
  args.clear_unowned_out = !out;
  if (!out) out = call.allocate(args.out);
  return out;
}

}  // namespace foveal::python
