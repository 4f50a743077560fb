// What a back end offers to the dispatcher.
#pragma once

#include <cstddef>
#include <memory>

#include "foveal/context.h"
#include "schedule/choice.h"

namespace foveal::planner {

/// A choice made ready for one device. It is immutable, and safe to share between threads.
template <class Problem>
class Executable {
 public:
  virtual ~Executable() = default;
  [[nodiscard]] virtual std::size_t workspace_bytes() const = 0;
  /// `problem` differs from the prepared one in its addresses alone. `context.workspace` is large
  /// enough, aligned to 256 bytes, and holds any bits.
  virtual void run(const Problem& problem, const Context& context) const = 0;
};

using AttentionExecutable = Executable<portable::AttentionProblem>;
using MatmulExecutable = Executable<portable::MatmulProblem>;

/// One for each DeviceKind. A problem whose result is empty never reaches it.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Throws BackendError, with the reason, if the driver or runtime is missing.
  [[nodiscard]] virtual int device_count() const = 0;
  [[nodiscard]] virtual const DeviceModel& model(int device) const = 0;

  [[nodiscard]] virtual std::unique_ptr<AttentionExecutable> prepare(
      const portable::AttentionProblem& problem, const AttentionChoice& choice,
      int device) const = 0;
  [[nodiscard]] virtual std::unique_ptr<MatmulExecutable> prepare(
      const portable::MatmulProblem& problem, const MatmulChoice& choice, int device) const = 0;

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
  virtual void synchronize(int /*device*/, void* /*stream*/) const {}
  /// Whether the stream records a graph, into which upload() and download() cannot go.
  [[nodiscard]] virtual bool is_capturing(int /*device*/, void* /*stream*/) const { return false; }
};

}  // namespace foveal::planner
