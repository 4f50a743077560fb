#include "ops/norm/validate.h"

#include <array>

#include "base/checks.h"
#include "base/views.h"

namespace foveal::core {
namespace {

constexpr Checks check("rms_norm");
/// Of rows and of channels, so that an i32 can step past the last.
constexpr std::int32_t kMostCount = 1 << 30;

void check_output(Named output, std::span<const Named> inputs) {
  check.writable(output);
  for (const Named& input : inputs) {
    if (!same_elements(output.view, input.view)) check.apart(output, {&input, 1});
  }
}

}  // namespace

portable::Norm check_norm(const NormArgs& args, double eps) {
  const TensorView& x = args.x;
  const std::array<Named, 5> arrays{{{"x", x},
                                     {"residual", args.residual},
                                     {"out", args.out},
                                     {"total", args.total},
                                     {"weight", args.weight}}};
  const auto& [input, residual, out, total, weight] = arrays;
  check.required(input);
  check.required(out);
  check.views(arrays);
  check.addresses(arrays);
  check.floating(input);
  if (x.rank < 1 || x.rank > 4) check.fail("x has ", x.rank, " axes; expected 1 to 4");
  for (const Named& array : {residual, out, total}) {
    check.dtype(array, {x.dtype});
    check.shape(array, x.sizes(), "that of x");
  }
  const std::int32_t dim = check.bounded("x's last axis", x.sizes().back(), kMostCount);
  check.floating(weight);
  check.shape(weight, {dim}, "[dim]");
  if (args.total && !args.residual) check.fail("total is given without residual");
  if (check.finite("eps", eps) < 0) check.fail("eps is ", eps, "; expected 0 or more");
  check_output(out, std::span(arrays).first(2));
  check_output(total, std::span(arrays).first(2));
  check.apart(out, std::span(arrays).last(2));
  check.apart(total, {&weight, 1});
  if (x.elements() == 0) return {};

  const Axes axes{x.rank - 4, x.rank - 3, x.rank - 2, x.rank - 1};
  const std::int32_t rows = check.bounded("the count of x's rows", x.elements() / dim, kMostCount);
  return {.x = to_array(x, axes),
          .residual = to_array(args.residual, axes),
          .weight = to_array(args.weight, {.dim = 0}),
          .out = to_array(args.out, axes),
          .total = to_array(args.total, axes),
          .heads = portable::Divisor(static_cast<std::int32_t>(size_on(x, axes.head))),
          .seq = portable::Divisor(static_cast<std::int32_t>(size_on(x, axes.seq))),
          .rows = rows,
          .dim = dim,
          .eps = static_cast<float>(eps)};
}

}  // namespace foveal::core
