#include "arguments.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <optional>
#include <string>

#include "foveal/internal/dlpack.h"

namespace foveal::c {
namespace {

using std::to_string;

constexpr std::size_t kFieldBytes = 8;  // Every field is a multiple, so no struct has padding.
constexpr std::size_t kMostBytes = 4096;
constexpr std::size_t kMostEntries = std::size_t{1} << 20;

/// The struct as this release defines it, from a caller built against any other.
template <class Struct>
Struct current(const char* name, const Struct* given) {
  Struct result{};
  if (given == nullptr) return result;
  const std::size_t size = given->size;
  if (size == 0 || size % kFieldBytes != 0 || size > kMostBytes) {
    throw Refusal(std::string(name) + "->size is " + to_string(size) + "; expected sizeof *" +
                  name);
  }
  const std::size_t known = std::min(size, sizeof result);
  const auto* bytes = reinterpret_cast<const unsigned char*>(given);
  if (std::any_of(bytes + known, bytes + size, [](unsigned char byte) { return byte != 0; })) {
    throw Refusal(std::string(name) + " sets a field that foveal " FOVEAL_VERSION " does not have");
  }
  std::memcpy(&result, given, known);
  return result;
}

template <class Optional>
auto optional(const char* name, const Optional& given) -> std::optional<decltype(given.value)> {
  if (given.given != 0) return given.value;
  if (given.value != 0) throw Refusal(std::string(name) + " has a value, but its `given` is 0");
  return std::nullopt;
}

std::int32_t within(const char* name, std::int64_t value,
                    std::int32_t most = std::numeric_limits<std::int32_t>::max()) {
  if (value < 0 || value > most) {
    throw Refusal(std::string(name) + " is " + to_string(value) + "; expected 0 to " +
                  to_string(most));
  }
  return static_cast<std::int32_t>(value);
}

/// The C API's constants are the C++ enums' values.
template <class Enum>
Enum choice(const char* name, std::int64_t value, Enum last) {
  return static_cast<Enum>(within(name, value, static_cast<std::int32_t>(last)));
}

PlanOptions to_plan(const FovealPlanOptions* given) {
  const FovealPlanOptions c = current("plan", given);
  PlanOptions plan{.schedule = choice("schedule", c.schedule, Schedule::stream_k),
                   .backend = choice("backend", c.backend, BackendKind::hip)};
  if (c.splits != 0) plan.splits = within("splits", c.splits);
  if (c.tile_rows != 0 || c.tile_columns != 0) {
    plan.tile = Tile{within("tile_rows", c.tile_rows), within("tile_columns", c.tile_columns)};
  }
  if (const auto index = optional("candidate", c.candidate)) {
    plan.candidate = within("candidate", *index);
  }
  if (c.compute_units != 0) plan.compute_units = within("compute_units", c.compute_units);
  return plan;
}

Function to_function(const char* name, const FovealFunction* given) {
  if (given == nullptr) return {};
  const FovealFunction c = current(name, given);
  if (c.node_count > Function::kMaxNodes) {
    throw Refusal(std::string(name) + " has " + to_string(c.node_count) + " nodes; the limit is " +
                  to_string(Function::kMaxNodes));
  }
  std::vector<Node> nodes;
  for (const FovealNode& one : std::span(c.nodes, c.nodes == nullptr ? 0 : c.node_count)) {
    Node& node = nodes.emplace_back(Node{.operation = one.operation == nullptr ? "" : one.operation,
                                         .integer = one.integer,
                                         .real = one.real});
    std::ranges::copy(one.operands, node.operands.begin());
  }
  const std::string title = std::string("attention: ") + name;
  return {nodes, to_views(name, c.arrays, c.array_count), title.c_str()};
}

/// The shared conversions throw the library's own class.
template <class Convert>
auto refusing(Convert convert) {
  try {
    return convert();
  } catch (const InvalidArgument& error) {
    throw Refusal(error.what());
  }
}

}  // namespace

Device to_device(DLDevice device) {
  return refusing(
      [&] { return internal::device_of(device, [] { return std::string("device"); }); });
}

TensorView to_view(const char* name, const DLTensor* tensor) {
  if (tensor == nullptr) return {};
  const auto title = [name] { return std::string(name); };
  const DLDataType type = tensor->dtype;
  const DType dtype = internal::dtype_of(type);
  if (dtype == DType::none) {
    throw WrongType(title() + " has the DLPack dtype {" + to_string(type.code) + ", " +
                    to_string(type.bits) + ", " + to_string(type.lanes) + "}, which foveal lacks");
  }
  if (tensor->ndim > 0 && tensor->shape == nullptr) throw Refusal(title() + "->shape is null");
  return refusing([&] { return internal::view_of(*tensor, dtype, title); });
}

std::vector<TensorView> to_views(const char* name, const DLTensor* tensors, std::size_t count) {
  if (count > kMostEntries) {
    throw Refusal(std::string(name) + " has " + to_string(count) + " tensors; the limit is " +
                  to_string(kMostEntries));
  }
  std::vector<TensorView> views;
  for (std::size_t index = 0; tensors != nullptr && index < count; ++index) {
    views.push_back(to_view(name, tensors + index));
  }
  return views;
}

Layout to_layout(std::int64_t layout) { return choice("layout", layout, Layout::bhsd); }

Context to_cpp(const FovealContext* given) {
  const FovealContext c = current("context", given);
  return {.stream = c.stream, .workspace = c.workspace, .workspace_bytes = c.workspace_bytes};
}

// Each names a field once, so that none can be copied to the wrong place.
#define VIEW(field) result.field = to_view(#field, c.field)
#define OPTION(field) result.field = optional(#field, c.field)

AttentionArgs to_cpp(const FovealAttentionArgs* given) {
  const FovealAttentionArgs c = current("args", &required("args", given));
  AttentionArgs result;
  VIEW(q), VIEW(k), VIEW(v), VIEW(out), VIEW(lse);
  VIEW(mask), VIEW(mask_blocks), VIEW(alibi), VIEW(sinks), VIEW(q_offset);
  VIEW(cu_seqlens_q), VIEW(cu_seqlens_k), VIEW(kv_lens), VIEW(kv_starts);
  VIEW(page_table), VIEW(beam_table), VIEW(q_scale), VIEW(k_scale), VIEW(v_scale);
  VIEW(draft_mask), VIEW(key_indices), VIEW(seed), VIEW(q_rope), VIEW(k_rope);
  result.score_mod = to_function("score_mod", c.score_mod);
  result.mask_mod = to_function("mask_mod", c.mask_mod);
  result.clear_unowned_out = c.clear_unowned_out != 0;
  result.clear_unowned_lse = c.clear_unowned_lse != 0;
  return result;
}

AttentionOptions to_cpp(const FovealAttentionOptions* given) {
  const FovealAttentionOptions c = current("options", given);
  AttentionOptions result;
  result.layout = to_layout(c.layout);
  result.causal = choice("causal", c.causal, Causal::top_left);
  result.window = {optional("window_left", c.window_left),
                   optional("window_right", c.window_right)};
  OPTION(scale), OPTION(softcap), OPTION(q_offset), OPTION(max_seqlen_q), OPTION(max_seqlen_k);
  OPTION(chunk), OPTION(shared_prefix), OPTION(seed);
  result.dropout = c.dropout;
  result.batch_invariant = c.batch_invariant != 0;
  result.plan = to_plan(c.plan);
  return result;
}

AttentionGradients to_cpp(const FovealAttentionGradients* given) {
  const FovealAttentionGradients c = current("gradients", &required("gradients", given));
  return {to_view("grad_out", c.out),    to_view("grad_lse", c.lse), to_view("grad_q", c.q),
          to_view("grad_k", c.k),        to_view("grad_v", c.v),     to_view("grad_mask", c.mask),
          to_view("grad_sinks", c.sinks)};
}

MatmulArgs to_cpp(const FovealMatmulArgs* given) {
  const FovealMatmulArgs c = current("args", &required("args", given));
  MatmulArgs result;
  VIEW(a), VIEW(b), VIEW(out), VIEW(c), VIEW(bias);
  VIEW(a_scale), VIEW(b_scale), VIEW(b_zero), VIEW(offsets);
  result.b_packing = within("b_packing", c.b_packing);
  result.clear_unowned_out = c.clear_unowned_out != 0;
  return result;
}

MatmulOptions to_cpp(const FovealMatmulOptions* given) {
  const FovealMatmulOptions c = current("options", given);
  return {.alpha = optional("alpha", c.alpha).value_or(1),
          .beta = c.beta,
          .deterministic = c.nondeterministic == 0,
          .plan = to_plan(c.plan),
          .activation = choice("activation", c.activation, Activation::swiglu)};
}

Int4Weights to_cpp(const char* name, const FovealInt4Weights* given) {
  const FovealInt4Weights c = current(name, &required(name, given));
  Int4Weights result;
  VIEW(codes), VIEW(scales), VIEW(zeros);
  return result;
}

AppendArgs to_cpp(const FovealAppendArgs* given) {
  const FovealAppendArgs c = current("args", &required("args", given));
  AppendArgs result;
  VIEW(k), VIEW(v), VIEW(k_cache), VIEW(v_cache), VIEW(slots);
  VIEW(k_scale), VIEW(v_scale), VIEW(positions), VIEW(q);
  return result;
}

NormArgs to_cpp(const FovealNormArgs* given) {
  const FovealNormArgs c = current("args", &required("args", given));
  NormArgs result;
  VIEW(x), VIEW(weight), VIEW(residual), VIEW(out), VIEW(total);
  return result;
}

Rope to_cpp(const FovealRope* given) {
  const FovealRope c = current("rope", &required("rope", given));
  if ((c.frequencies == nullptr) != (c.pairs == 0) || c.pairs > kMostEntries) {
    throw Refusal("pairs is " + to_string(c.pairs) + "; expected the count of rope->frequencies");
  }
  Rope result;
  result.frequencies.assign(c.frequencies, c.frequencies + c.pairs);
  result.magnitude = optional("magnitude", c.magnitude).value_or(1);
  OPTION(position_limit), VIEW(cos), VIEW(sin);
  result.interleaved = c.interleaved != 0;
  return result;
}

Move::Move(const FovealMoveArgs* given) {
  const FovealMoveArgs c = current("args", &required("args", given));
  if (c.layers == 0) throw Refusal("layers is 0; expected the count of keys");
  args.keys = keys = to_views("keys", &required("keys", c.keys), c.layers);
  args.k_scale = k_scale = to_views("k_scale", c.k_scale, c.layers);
  MoveArgs& result = args;
  VIEW(old_positions), VIEW(new_positions), VIEW(slots);
}

}  // namespace foveal::c
