#include "api/host_indices.h"

#include "api/backends.h"
#include "base/environment.h"
#include "base/overlap.h"

namespace foveal::api {

bool checks_indices(Device device) {
  return device.kind == DeviceKind::cpu || core::environment("FOVEAL_CHECK") == "1";
}

void HostIndices::fetch(portable::Indices& indices, std::int64_t rows) {
  if (!indices) return;
  indices.data = on_host({indices.data,
                          static_cast<DType>(indices.dtype),
                          {rows, indices.columns},
                          {indices.row, indices.column}});
}

void HostIndices::fetch(portable::Array& array, std::int64_t batch, std::int64_t rows,
                        std::int64_t columns) {
  if (!array) return;
  array.data = on_host({array.data,
                        static_cast<DType>(array.dtype),
                        {batch, rows, columns},
                        {array.batch, array.seq, array.dim}});
}

void* HostIndices::on_host(const TensorView& view) {
  if (device_.kind == DeviceKind::cpu) return view.data;
  const core::ByteRange range = core::byte_range(view);
  if (range.begin == range.end) return view.data;
  std::vector<std::byte>& copy = copies_.emplace_back(range.end - range.begin);
  backend_for(device_).download(copy.data(), static_cast<const std::byte*>(view.data) + range.begin,
                                copy.size(), device_.index, stream_);
  return copy.data() - range.begin;
}

}  // namespace foveal::api
