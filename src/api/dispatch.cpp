#include "api/dispatch.h"

#include <algorithm>

#include "api/backends.h"
#include "kernels/transfer/cpu/launch.h"
#include "kernels/transfer/cuda/launch.h"
#include "runtime/sycl/runtime.h"

namespace foveal::api {
namespace {

using portable::u64;

void advance(portable::Array& array, u64 bytes) {
  array.data = static_cast<char*>(array.data) + static_cast<std::int64_t>(bytes);
}

/// Layers [first, first + count) of a move.
core::CheckedTransfer some_layers(const core::CheckedTransfer& all, int first, int count) {
  const int frequencies = all.transfer.frequencies();
  const auto offset = [&](int layer, int of_scale) {
    return layer == 0 ? 0 : all.constants[frequencies + 2 * (layer - 1) + of_scale];
  };
  core::CheckedTransfer some = all;
  some.transfer.layers = count;
  advance(some.transfer.keys.from, offset(first, 0));
  advance(some.transfer.keys.to, offset(first, 0));
  advance(some.transfer.keys.scale, offset(first, 1));
  some.constants.resize(frequencies);
  for (int layer = first + 1; layer < first + count; ++layer) {
    some.constants.push_back(offset(layer, 0) - offset(first, 0));
    some.constants.push_back(offset(layer, 1) - offset(first, 1));
  }
  return some;
}

}  // namespace

const core::CacheKernels& cache_kernels_for(Device device) {
  backend_for(device);
  if (device.kind == DeviceKind::cpu) return cpu::cache_kernels();
  return device.kind == DeviceKind::cuda ? cuda::cache_kernels() : oneapi::cache_kernels();
}

void launch(const core::CheckedTransfer& checked, const Context& context) {
  const portable::Transfer& t = checked.transfer;
  const core::CacheKernels& kernels = cache_kernels_for(checked.device);
  if (t.tokens() == 0 || t.keys.heads == 0) return;
  if (t.keys.in_place != 0 && t.rotation.pairs == 0) return;
  if (checked.constants.size() <= portable::kMaxConstants) {
    return kernels.transfer(t, checked.constants, checked.device.index, context);
  }
  const int most = 1 + (portable::kMaxConstants - t.frequencies()) / 2;
  for (int first = 0; first < t.layers; first += most) {
    launch(some_layers(checked, first, std::min(most, t.layers - first)), context);
  }
}

}  // namespace foveal::api
