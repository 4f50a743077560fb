// What libfoveal_sycl.so offers to the core, which any compiler builds and which makes every
// decision. The library is the device/ folders under sycl/ and xe/, which a SYCL compiler builds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "ops/attention/mask_scan.h"
#include "ops/merge/problem.h"
#include "ops/norm/problem.h"
#include "tile/xe/config.h"

namespace foveal::oneapi {

struct DeviceFacts {
  std::string name;
  std::string lacks;  ///< What the kernels need and it does not have; empty if nothing.
  bool is_gpu = false;
  bool has_dpas = false;  ///< Of 16 lanes, with block loads.
  int cores = 0;          ///< Each has local memory of its own.
  int clock_mhz = 0;
  std::int64_t local_bytes = 0;
  std::int64_t cache_bytes = 0;
};

/// A device, by its place in sycl::device::get_devices(), and a sycl::queue* on it or null.
struct Stream {
  int device = 0;
  void* queue = nullptr;
};

/// Two small matrices of f16 or bf16, and the products that one sub-group makes of them.
struct TileSample {
  static constexpr int kSide = 32;
  /// b's surface ends here, so its last lines must load as zeros.
  static constexpr int kLinesOfB = 29;
  /// How the operands are loaded. By columns, each is taken to be its transpose.
  enum Form { by_rows, by_columns, from_local_memory, forms };

  portable::u16 a[kSide][kSide];
  portable::u16 b[kSide][kSide];
  float products[forms][kSide][kSide];
};

/// Each call runs after all that its queue holds. A failure is one of foveal's errors.
class Runtime {
 public:
  virtual ~Runtime() = default;

  [[nodiscard]] virtual int device_count() const = 0;
  [[nodiscard]] virtual DeviceFacts facts(int device) const = 0;

  [[nodiscard]] virtual void* allocate(Stream stream, std::size_t bytes) const = 0;
  /// One set for each device in each context.
  [[nodiscard]] virtual portable::FaultWords fault_words(Stream stream) const = 0;
  virtual void wait(Stream stream) const = 0;
  // These three wait too.
  virtual void release(Stream stream, void* memory) const = 0;
  virtual void copy(Stream stream, void* to, const void* from, std::size_t bytes) const = 0;
  /// `sample` is on the host.
  virtual void multiply(Stream stream, portable::Scalar dtype, TileSample& sample) const = 0;

  virtual void clear(Stream stream, void* memory, std::size_t bytes) const = 0;
  virtual void attention(Stream stream, const portable::SyclAttentionParams& params) const = 0;
  virtual void matmul(Stream stream, const portable::SyclMatmulParams& params) const = 0;
  virtual void xe_attention(Stream stream, const portable::XeAttentionParams& params) const = 0;
  virtual void xe_matmul(Stream stream, const portable::XeMatmulParams& params) const = 0;
  virtual void scan_mask(Stream stream, const portable::MaskScan& scan) const = 0;
  /// `constants` is on the host.
  virtual void transfer(Stream stream, const portable::TransferConfig& build,
                        const portable::Transfer& transfer, const portable::TransferGrid& grid,
                        std::span<const portable::u64> constants) const = 0;
  virtual void merge(Stream stream, const portable::MergeConfig& build,
                     const portable::MergeParams& params) const = 0;
  virtual void normalise(Stream stream, const portable::NormConfig& build,
                         const portable::NormParams& params) const = 0;
};

/// The library's one export. It returns null unless `digest`, a hash of the sources that the two
/// sides share, is its own.
using EntryPoint = const Runtime*(const char* digest);
inline constexpr const char* kEntryPoint = "foveal_sycl_runtime";

}  // namespace foveal::oneapi
