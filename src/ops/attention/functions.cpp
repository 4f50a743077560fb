#include "ops/attention/functions.h"

#include "base/views.h"
#include "ops/attention/validate.h"
#include "ops/function/program.h"

namespace foveal::core {
namespace {

using portable::AttentionProblem;
using portable::Opcode;

/// Where the host can tell that an index passes an array's end, that is surely a mistake.
void check_reach(const Checks& check, const char* name, const Function& function,
                 const AttentionProblem& p) {
  const bool knows_keys = !p.cu_seqlens_k && !p.kv_lens && !p.kv_starts;
  for (const auto& [array, axis, input] : function.program()->direct_indices) {
    using Count = std::pair<const char*, std::int64_t>;
    const auto [what, count] = input == Opcode::batch  ? Count{"batch", p.batch}
                               : input == Opcode::head ? Count{"head", p.heads}
                               : input == Opcode::query
                                   ? Count{"query", p.cu_seqlens_q ? 0 : p.q_len}
                                   : Count{"key", knows_keys ? p.kv_len : 0};
    const TensorView& view = function.arrays()[array];
    if (view.shape[axis] >= count) continue;
    check.fail(name, " indexes axis ", axis, " of an array of shape ", view.sizes(), " by ", what,
               ", which runs to ", count - 1);
  }
}

portable::FunctionRef reference_to(const Program* program) {
  if (program == nullptr) return {};
  return {program, {program->digest[0], program->digest[1]}};
}

portable::FunctionRef read_one(const Checks& check, const char* name, const Function& function,
                               const AttentionProblem& p, portable::Captured* arrays) {
  if (!function) return {};
  const bool has_scores = !is_empty(p) && p.kv_len > 0;
  for (const TensorView& view : function.arrays()) {
    if (has_scores && view.elements() == 0) {
      check.fail(name, " reads an array of shape ", view.sizes(), "; expected one with elements");
    }
    arrays->data = view.data;
    for (int axis = 0; axis < view.rank; ++axis) {
      arrays->strides[axis] = stride_on(view, axis);
      arrays->sizes[axis] = static_cast<std::int32_t>(view.shape[axis]);
    }
    ++arrays;
  }
  if (!has_scores) return {};
  check_reach(check, name, function, p);
  return reference_to(function.program());
}

/// A function's query is its index, so the window is a top-left one. That needs a call in which
/// nothing else asks for a query's position.
void take_band_as_window(AttentionProblem& p) {
  const Program& mask = *p.functions.mask_mod.program;
  const bool has_positions = p.left != portable::kOpen || p.right != portable::kOpen ||
                             p.chunked != 0 || p.alibi || p.q_offsets || p.draft_mask;
  if (!mask.band || has_positions) return;
  const auto side = [](std::optional<std::int64_t> keys) {
    return static_cast<std::int32_t>(
        std::min<std::int64_t>(keys.value_or(portable::kOpen), portable::kOpen));
  };
  p.left = side(mask.band.left);
  p.right = side(mask.band.right);
  p.offset_rule = portable::OffsetRule::fixed;
  p.offset = 0;
  p.functions.mask_mod = reference_to(mask.within_band.get());
}

}  // namespace

void read_functions(const Checks& check, const AttentionArgs& args, AttentionProblem& p) {
  if (args.key_indices) check.fail("key_indices cannot go with score_mod or mask_mod");
  const std::size_t first = args.score_mod.arrays().size();
  if (const std::size_t all = first + args.mask_mod.arrays().size(); all > Function::kMaxArrays) {
    check.fail("score_mod and mask_mod capture ", all, " arrays; the limit is ",
               int{Function::kMaxArrays});
  }
  if (const Program* mask = args.mask_mod.program()) {
    if (mask->result_type != DType::boolean) {
      check.fail<InvalidType>("mask_mod gives ",
                              mask->result_type == DType::i64 ? "an integer" : "a real",
                              "; expected a boolean");
    }
    if (mask->instructions[mask->result].depends_on(Opcode::score)) {
      check.fail("mask_mod depends on the score; expected only batch, head, query and key");
    }
  }
  portable::Functions& read = p.functions;
  read.first_mask_array = static_cast<std::int64_t>(first);
  read.score_mod = read_one(check, "score_mod", args.score_mod, p, read.arrays);
  read.mask_mod = read_one(check, "mask_mod", args.mask_mod, p, read.arrays + first);
  if (read.mask_mod) take_band_as_window(p);
}

}  // namespace foveal::core
