#include <cstddef>
#include <cstring>

#include "runtime/cpu/parallel.h"
#include "runtime/cpu/runtime.h"

namespace foveal::cpu {
namespace {

/// Waking a thread costs about as much as copying this.
constexpr std::int64_t kBytesPerThread = 64 << 10;

}  // namespace

void BackendKernels::copy(const TensorView& from, const TensorView& to,
                          const Context& context) const {
  const auto element_bytes = static_cast<std::int64_t>(size_of(from.dtype));
  const std::int64_t columns = from.shape[3];
  const std::int64_t run = from.strides[3] == 1 && to.strides[3] == 1 ? columns : 1;
  const auto row_of = [&](const TensorView& view, std::int64_t row) {
    const std::int64_t matrix = row / view.shape[2];
    return static_cast<std::byte*>(view.data) +
           element_bytes *
               (matrix / view.shape[1] * view.strides[0] +
                matrix % view.shape[1] * view.strides[1] + row % view.shape[2] * view.strides[2]);
  };
  const auto copy_rows = [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t row = begin; row < end; ++row) {
      const std::byte* source = row_of(from, row);
      std::byte* destination = row_of(to, row);
      for (std::int64_t column = 0; column < columns; column += run) {
        std::memcpy(destination + column * to.strides[3] * element_bytes,
                    source + column * from.strides[3] * element_bytes, run * element_bytes);
      }
    }
  };
  parallel_ranges(context, from.elements() / columns, kBytesPerThread / (columns * element_bytes),
                  copy_rows);
}

}  // namespace foveal::cpu
