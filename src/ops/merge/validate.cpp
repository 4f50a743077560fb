#include "ops/merge/validate.h"

#include "ops/transfer/tokens.h"

namespace foveal::core {
namespace {

constexpr Checks check("merge");

/// `first` is outs[0].
portable::Partial check_partial(Named out, Named lse, const TensorView& first, Layout layout) {
  const std::array<Named, 3> arrays{{{"outs[0]", first}, out, lse}};
  check.required(out);
  check.views(arrays);
  check.addresses(arrays);
  check.floating(out);
  check.shape(out, first.sizes(), "that of outs[0]");
  const Tokens tokens(check, out, layout);
  check.dtype(lse, {DType::f32});
  if (tokens.packed()) {
    check.shape(lse, {tokens.heads(), tokens.seq()}, "[heads, tokens]");
  } else {
    check.shape(lse, {tokens.batch(), tokens.heads(), tokens.seq()}, "[batch, heads, q_len]");
  }
  return {tokens.array(), to_array(lse.view, lse_axes(tokens.packed()))};
}

/// An output may be the very array that it is merged from, but may not overlap it in any other way.
void check_apart(Named output, Named twin, Named other) {
  if (!same_elements(output.view, twin.view)) check.apart(output, {&twin, 1});
  check.apart(output, {&other, 1});
}

}  // namespace

CheckedMerge check_merge(std::span<const TensorView> outs, std::span<const TensorView> lses,
                         const TensorView& out, const TensorView& lse, Layout layout) {
  if (outs.empty() || outs.size() != lses.size()) {
    check.fail("outs has ", outs.size(), " parts and lses has ", lses.size(),
               "; expected the same number, one or more");
  }
  CheckedMerge checked;
  for (std::size_t part = 0; part < outs.size(); ++part) {
    const Named part_lse{"a part of lses", lses[part]};
    check.required(part_lse);
    checked.parts.push_back(
        check_partial({"a part of outs", outs[part]}, part_lse, outs[0], layout));
  }
  const Named named_out{"out", out};
  const Named named_lse{"lse", lse};
  portable::Merge& merge = checked.merge;
  merge.result = check_partial(named_out, named_lse, outs[0], layout);
  check.writable(named_out);
  check.writable(named_lse);
  check.apart(named_out, {&named_lse, 1});
  for (std::size_t part = 0; part < outs.size(); ++part) {
    const Named part_out{"a part of outs", outs[part]};
    const Named part_lse{"a part of lses", lses[part]};
    check_apart(named_out, part_out, part_lse);
    check_apart(named_lse, part_lse, part_out);
  }

  const Tokens tokens(check, named_out, layout);
  merge.batch = tokens.batch();
  merge.heads = tokens.heads();
  merge.seq = tokens.seq();
  merge.dim = tokens.dim();
  check.bounded("batch x heads x q_len", lses[0].elements(), kMaxCount);
  return checked;
}

}  // namespace foveal::core
