#include "foveal/internal/copy.h"

#include <array>

#include "api/backends.h"
#include "base/views.h"
#include "base/checks.h"
#include "kernels/copy/cpu/launch.h"
#include "kernels/copy/cuda/launch.h"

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
  if (from.elements() == 0) return;

  if (from.device.kind == DeviceKind::cpu) return cpu::copy(from, to, context);
  if (from.device.kind != DeviceKind::cuda) check.fail("from must be on the CPU or a CUDA GPU");
  api::backend_for(from.device);
  constexpr core::Axes kAxes{0, 1, 2, 3};
  cuda::strided_copy(core::to_array(from, kAxes), core::to_array(to, kAxes),
                     {from.shape[0], from.shape[1], from.shape[2], from.shape[3]},
                     from.device.index, context.stream);
}

}  // namespace foveal::internal
