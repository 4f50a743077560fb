#include "api/host_indices.h"

#include "api/backends.h"
#include "base/environment.h"
#include "base/overlap.h"

namespace foveal::api {

bool checks_indices(Device device) {
  return device.kind == DeviceKind::cpu || core::environment("FOVEAL_CHECK") == "1";
}

void HostIndices::fetch(portable::Indices& indices, std::int64_t rows) {
  if (!indices || device_.kind == DeviceKind::cpu) return;
  const core::ByteRange range = core::byte_range({indices.data,
                                                  static_cast<DType>(indices.dtype),
                                                  {rows, indices.columns},
                                                  {indices.row, indices.column}});
  if (range.begin == range.end) return;
  std::vector<std::byte>& copy = copies_.emplace_back(range.end - range.begin);
  backend_for(device_).download(copy.data(),
                                static_cast<const std::byte*>(indices.data) + range.begin,
                                copy.size(), device_.index, stream_);
  indices.data = copy.data() - range.begin;
}

}  // namespace foveal::api
