// Views of Python's arrays, and new arrays from the same framework, for the length of one call.
#pragma once

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>

#include <functional>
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

nb::list shape_of(const TensorView& view);

/// A framework has to see this call, as one of its operators. Nothing has been done.
struct Intercepted : InvalidArgument {
  Intercepted(const std::string& message, nb::handle framework)
      : InvalidArgument(message), framework(framework) {}

  /// The function that takes the call's arguments, and makes it in that way.
  [[nodiscard]] nb::object recorded(const char* operation) const {
    return call_method(framework, "recorded", operation);
  }

  nb::handle framework;
};

/// The first array that is read or written sets the call's framework, device and stream. Views
/// stay valid while the Call and their objects live.
class Call {
 public:
  enum class Kind {
    planning,    ///< It looks at no array's contents.
    direct,      ///< Intercepted is an error.
    recordable,  ///< Whoever makes it catches Intercepted, and calls recorded().
  };

  explicit Call(const char* operation, Kind kind = Kind::direct)
      : operation_(operation), kind_(kind) {}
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
  /// The same, with `value` in every element.
  nb::object allocate_filled(TensorView& view, double value);
  /// For an array of the first one's framework that the call changes by way of an earlier view.
  void also_writes(nb::handle array);
  /// Holds on to an array that is not itself an argument: a list's item, or an attribute.
  nb::handle keep(nb::handle array) { return kept_.emplace_back(nb::borrow(array)); }
  /// Any contiguous array, or None.
  void use_workspace(nb::handle array);

  [[nodiscard]] const char* operation() const { return operation_; }
  /// The array that set the call's framework.
  [[nodiscard]] nb::handle first() const { return first_; }
  [[nodiscard]] const Context& context() const { return context_; }

  /// Calls work(context) without the GIL, and waits for it if some array's framework does not order
  /// its own work by the call's stream. Scratch that no workspace gives comes from the framework.
  template <class Work>
  void run(Work work) {
    run_unlocked(std::ref(work));
  }

 private:
  enum class Access { read, write, fresh };
  /// What is known of one type of array.
  struct Type {
    nb::handle type;
    nb::handle framework;
    const DLPackExchangeAPI* exchange = nullptr;
    bool is_torch = false;
    bool may_be_abstract = false;  ///< A tracer's stand-in, or a tensor that dispatches itself.
    bool lends_scratch = true;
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

  void run_unlocked(const std::function<void(const Context&)>& work);
  static Type type_of(const Argument& array);
  /// Whether the call goes into a graph for which the framework would not keep an array that it
  /// makes now. torch gives a graph a pool of its own; CuPy would hand the memory out again.
  [[nodiscard]] bool graph_outlives_arrays() const;
  void require_unwatched(const Argument& array, const Type& type) const;
  TorchState known_torch_state();
  void note_torch_write(nb::handle tensor);
  Imported import_any(const Argument& array, const Type& type, Access access, bool first);
  void* allocate_scratch(std::size_t bytes, const Unlocked& unlocked);
  Imported import(const Argument& array, Access access);
  Imported import_capsule(const Argument& array, const Type& type, Access access);
  TensorView view_of(const Argument& array, Access access);
  void adopt_stream(DLDevice device);
  void ask_for_stream();

  const char* operation_;
  Kind kind_;
  nb::handle first_;
  Type first_type_;
  Device device_;
  std::optional<TorchAllocator> torch_;
  Context context_;
  bool waits_ = false;
  bool mixes_streams_ = false;
  std::optional<TorchState> torch_state_;
  nb::object torch_writes_;  ///< A list, or null.
  std::vector<nb::object> kept_;
  std::vector<DLManagedTensorVersioned*> scratch_;
};

}  // namespace foveal::python
