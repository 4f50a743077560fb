// A call's index arrays where the host can read them, so that their values can be checked.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/arrays.h"
#include "foveal/tensor.h"

namespace foveal::api {

/// Whether a call's index arrays are checked: always on the CPU, elsewhere under FOVEAL_CHECK=1.
bool checks_indices(Device device);

class HostIndices {
 public:
  HostIndices(Device device, void* stream) : device_(device), stream_(stream) {}

  /// Points `indices`, which may be absent, at host memory that lives as long as this object. On
  /// any device but the CPU that is a copy, which waits for the stream.
  void fetch(portable::Indices& indices, std::int64_t rows);
  /// The same, for an array with no head axis.
  void fetch(portable::Array& array, std::int64_t batch, std::int64_t rows, std::int64_t columns);

 private:
  void* on_host(const TensorView& view);

  Device device_;
  void* stream_;
  std::vector<std::vector<std::byte>> copies_;
};

}  // namespace foveal::api
