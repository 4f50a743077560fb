// Views of Python's arrays, and new arrays from the same framework, for the length of one call.
#pragma once

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>

#include <vector>

#include "foveal/context.h"
#include "foveal/tensor.h"
#include "values.h"

namespace foveal::python {

/// The module foveal._frameworks, which knows what DLPack leaves to each framework.
nb::handle frameworks();

/// The first array that is read or written sets the call's framework, device and stream. Views
/// stay valid while the Call and their objects live.
class Call final : private ScratchAllocator {
 public:
  explicit Call(const char* operation) : operation_(operation) { context_.allocator = this; }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() override;

  /// None gives an absent view.
  TensorView read(nb::handle array, const char* name);
  TensorView write(nb::handle array, const char* name);
  /// As read(), but a number becomes a float32 array with no axes on the call's device.
  TensorView read_or_fill(nb::handle value, const char* name);
  /// A new row-major array of the view's shape and dtype. The view then names it.
  nb::object allocate(TensorView& view);
  /// Any contiguous array, or None.
  void use_workspace(nb::handle array);

  [[nodiscard]] const char* operation() const { return operation_; }
  /// Without a workspace, it takes scratch from the framework's allocator.
  [[nodiscard]] const Context& context() const { return context_; }

  /// Calls work(context()) without the GIL, and waits for it if the framework has no stream.
  template <class Work>
  void run(Work work) {
    const nb::gil_scoped_release unlocked;
    work(context_);
    if (waits_) synchronize(first_view_.device, context_.stream);
  }

 private:
  enum class Access { read, write, fresh };
  /// What is known of one type of array.
  struct Kind {
    nb::handle type;
    nb::handle framework;
    const DLPackExchangeAPI* exchange = nullptr;
    bool is_torch = false;
  };
  struct Imported {
    DLTensor tensor{};
    DType dtype = DType::none;
  };

  static Kind kind_of(const Argument& array);
  void* allocate(std::size_t bytes) override;
  Imported import(const Argument& array, Access access);
  Imported import_capsule(const Argument& array, const Kind& kind, Access access);
  TensorView view_of(const Argument& array, Access access);
  void adopt_stream(DLDevice device);
  void ask_for_stream();

  const char* operation_;
  nb::handle first_;
  Kind first_kind_;
  TensorView first_view_;
  Context context_;
  bool waits_ = false;
  std::vector<nb::object> kept_;
  std::vector<DLManagedTensorVersioned*> scratch_;
};

}  // namespace foveal::python
