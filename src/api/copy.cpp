#include "foveal/internal/copy.h"

#include <array>

#include "api/backends.h"
#include "base/checks.h"

namespace foveal::internal {

void copy(const TensorView& from, const TensorView& to, const Context& context) {
  constexpr core::Checks check("copy");
  const std::array<core::Named, 2> arrays{{{"from", from}, {"to", to}}};
  const auto& [source, destination] = arrays;
  check.required(source);
  check.required(destination);
  check.views(arrays);
  check.floating(source);
  check.dtype(destination, {from.dtype});
  check.rank(source, 4, "in any order");
  check.shape(destination, from.sizes(), "that of from");
  check.addresses(arrays);
  check.writable(destination);
  check.apart(destination, arrays);
  if (from.elements() > 0) api::backend_for(from.device).copy(from, to, context);
}

}  // namespace foveal::internal
