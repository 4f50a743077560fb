// Views of Python's arrays, and new arrays from the same framework, for the length of one call.
#pragma once

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>

#include <optional>
#include <vector>

#include "foveal/context.h"
#include "foveal/tensor.h"
#include "gil.h"
#include "torch.h"
#include "values.h"

namespace foveal::python {

/// The module foveal._frameworks, which knows what DLPack leaves to each framework.
nb::handle frameworks();

/// The first array that is read or written sets the call's framework, device and stream. Views
/// stay valid while the Call and their objects live.
class Call {
 public:
  explicit Call(const char* operation) : operation_(operation) {}
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  /// None gives an absent view.
  TensorView read(nb::handle array, const char* name);
  TensorView write(nb::handle array, const char* name);
  /// As read(), but a number becomes a float32 array with no axes on the call's device.
  TensorView read_or_fill(nb::handle value, const char* name);
  /// A new row-major array of the view's shape and dtype. The view then names it.
  nb::object allocate(TensorView& view);
  /// Holds on to an array that is not itself an argument: a list's item, or an attribute.
  nb::handle keep(nb::handle array) { return kept_.emplace_back(nb::borrow(array)); }
  /// Any contiguous array, or None.
  void use_workspace(nb::handle array);

  [[nodiscard]] const char* operation() const { return operation_; }
  [[nodiscard]] const Context& context() const { return context_; }

  /// Calls work(context) without the GIL, and waits for it if the framework has no stream. Scratch
  /// that no workspace gives comes from the framework's allocator.
  template <class Work>
  void run(Work work) {
    const Unlocked unlocked;
    Scratch scratch(*this, unlocked);
    Context context = context_;
    context.allocator = &scratch;
    work(context);
    if (waits_) synchronize(device_, context.stream);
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

  struct Scratch final : ScratchAllocator {
    Scratch(Call& call, const Unlocked& unlocked) : call(call), unlocked(unlocked) {}
    void* allocate(std::size_t bytes) override { return call.allocate_scratch(bytes, unlocked); }

    Call& call;
    const Unlocked& unlocked;
  };

  static Kind kind_of(const Argument& array);
  void* allocate_scratch(std::size_t bytes, const Unlocked& unlocked);
  Imported import(const Argument& array, Access access);
  Imported import_capsule(const Argument& array, const Kind& kind, Access access);
  TensorView view_of(const Argument& array, Access access);
  void adopt_stream(DLDevice device);
  void ask_for_stream();

  const char* operation_;
  nb::handle first_;
  Kind first_kind_;
  Device device_;
  std::optional<TorchAllocator> torch_;
  Context context_;
  bool waits_ = false;
  std::vector<nb::object> kept_;
  std::vector<DLManagedTensorVersioned*> scratch_;
};

}  // namespace foveal::python
