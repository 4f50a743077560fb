// The one interface to a kind of device.
#pragma once

#include <cstddef>
#include <span>

#include "foveal/context.h"
#include "foveal/plan.h"
#include "ops/attention/mask_scan.h"
#include "ops/merge/problem.h"
#include "ops/norm/problem.h"
#include "ops/transfer/problem.h"
#include "runtime/jit/kernel_source.h"

namespace foveal::planner {

/// api::backend_for() has one for each DeviceKind. A problem with nothing to do never reaches it.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Throws BackendError, with the reason, if the driver or runtime is missing.
  [[nodiscard]] virtual int device_count() const = 0;
  [[nodiscard]] virtual const DeviceModel& model(int device) const = 0;
  /// The same, but it throws BackendError if no kernel can run there.
  [[nodiscard]] virtual const DeviceModel& usable_model(int device) const { return model(device); }

  /// Finds or compiles one of a plan's builds. The handle lasts as long as the process, since a
  /// captured graph may hold it.
  [[nodiscard]] virtual void* load(const cuda::KernelSource& build, int /*device*/) const {
    throw BackendError("this back end cannot compile " + build.name);
  }

  // These have one kernel on each back end, and need no plan. They are defined in src/kernels.
  /// `constants` is on the host, and holds portable::kMaxConstants words at most.
  virtual void transfer(const portable::Transfer& transfer,
                        std::span<const portable::u64> constants, int device,
                        const Context& context) const = 0;
  virtual void merge(const portable::Merge& merge, int device, const Context& context) const = 0;
  virtual void normalise(const portable::Norm& norm, int device, const Context& context) const = 0;
  virtual void scan_mask(const portable::MaskScan& scan, int device,
                         const Context& context) const = 0;
  /// The views have four axes, and one shape and dtype.
  virtual void copy(const TensorView& from, const TensorView& to, const Context& context) const = 0;

  /// Memory that is usable, and later released, in the order of `stream`.
  [[nodiscard]] virtual void* allocate(std::size_t bytes, int device, void* stream) const = 0;
  virtual void release(void* memory, int device, void* stream) const noexcept = 0;
  /// The host buffer may be reused as soon as this returns.
  virtual void upload(void* to, const void* from, std::size_t bytes, int device,
                      void* stream) const = 0;
  /// Waits for `stream`.
  virtual void download(void* to, const void* from, std::size_t bytes, int device,
                        void* stream) const = 0;

  // The defaults suit a back end whose calls return when their work is done.
  /// Host memory that lasts as long as the process, and that the stream's kernels can write.
  [[nodiscard]] virtual portable::FaultWords fault_words(int /*device*/, void* /*stream*/) const {
    return {};
  }
  virtual void synchronize(int /*device*/, void* /*stream*/) const {}
  /// Whether the stream records a graph, into which upload() and download() cannot go.
  [[nodiscard]] virtual bool is_capturing(int /*device*/, void* /*stream*/) const { return false; }
};

}  // namespace foveal::planner
