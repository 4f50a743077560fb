#include "arrays.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>

#include "foveal/internal/dlpack.h"
#include "foveal/internal/interrupt.h"

namespace foveal::python {
namespace {

using internal::dtype_of;

DLDevice dlpack_device(Device device) {
  switch (device.kind) {
    case DeviceKind::cuda:
      return {kDLCUDA, device.index};
    case DeviceKind::sycl:
      return {kDLOneAPI, device.index};
    case DeviceKind::hip:
      return {kDLROCM, device.index};
    case DeviceKind::cpu:
      break;
  }
  return {kDLCPU, 0};
}

TensorView to_view(const Argument& array, const DLTensor& tensor, DType dtype) {
  return internal::view_of(tensor, dtype, [&] { return array.title(); });
}

/// So that Ctrl-C raises KeyboardInterrupt. Python runs them only on the first thread.
void run_signal_handlers(const Unlocked& unlocked) {
  if (gettid() != getpid()) return;
  const Unlocked::Pause locked(unlocked);
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

/// Turns a framework's refusal to share an array into an error that names the argument.
[[noreturn]] void cannot_share(const Argument& array, const nb::python_error& error) {
  const std::string reason = nb::str(error.value()).c_str();
  const std::string message =
      array.title() + " cannot be used: " + reason.substr(0, reason.find('\n'));
  if (error.matches(PyExc_ValueError)) throw InvalidArgument(message);
  throw InvalidType(message);
}

}  // namespace

nb::list shape_of(const TensorView& view) {
  nb::list shape;
  for (const std::int64_t size : view.sizes()) shape.append(size);
  return shape;
}

nb::handle frameworks() {
  static PyObject* module = nullptr;  // Not an initialiser: importing may release the GIL.
  if (module == nullptr) module = nb::module_::import_("foveal._frameworks").release().ptr();
  return module;
}

Call::Type Call::type_of(const Argument& array) {
  constexpr std::size_t kRememberedTypes = 32;
  static std::vector<Type> known;  // Guarded by the GIL.
  const nb::handle python_type = array.value.type();
  for (const Type& type : known) {
    if (type.type.is(python_type)) return type;
  }

  // Frameworks are made once and live as long as their module.
  const nb::object framework = call_method(frameworks(), "framework_of", array.value);
  if (framework.is_none()) array.wrong_type("an array that supports DLPack or the buffer protocol");
  Type type{python_type, framework, nullptr, text_of(framework.attr("name")) == "torch"};
  type.may_be_abstract =
      type.is_torch ? dispatches_itself(python_type) : nb::cast<bool>(framework.attr("abstract"));
  type.lends_scratch = nb::cast<bool>(framework.attr("lends_scratch"));
  const nb::object capsule = nb::getattr(python_type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") != 0) {
    const auto* api = static_cast<const DLPackExchangeAPI*>(
        PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    if (api->header.version.major == DLPACK_MAJOR_VERSION &&
        api->dltensor_from_py_object_no_sync != nullptr) {
      type.exchange = api;
    }
  }
  if (known.size() < kRememberedTypes) {
    python_type.inc_ref();
    known.push_back(type);
  }
  return type;
}

Call::~Call() {
  for (DLManagedTensorVersioned* tensor : scratch_) {
    if (tensor->deleter != nullptr) tensor->deleter(tensor);
  }
}

Call::Imported Call::import_capsule(const Argument& array, const Type& type, Access access) {
  const auto stream = reinterpret_cast<std::uintptr_t>(context_.stream);
  const nb::object exported =
      call_method(type.framework, "export", array.value, stream, access != Access::read);
  const nb::object& capsule = kept_.emplace_back(exported[0]);
  bool read_only = !nb::cast<bool>(type.framework.attr("mutable"));

  // The capsule keeps its name, and so frees the tensor when the call lets go of it.
  Imported imported;
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0) {
    const auto* managed = static_cast<const DLManagedTensorVersioned*>(
        PyCapsule_GetPointer(capsule.ptr(), "dltensor_versioned"));
    if (managed->version.major != DLPACK_MAJOR_VERSION) array.wrong_type("DLPack version 1");
    imported.tensor = managed->dl_tensor;
    read_only |=
        (managed->flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED)) != 0;
  } else {
    const void* managed = PyCapsule_GetPointer(capsule.ptr(), "dltensor");
    if (managed == nullptr) throw nb::python_error();
    imported.tensor = static_cast<const DLManagedTensor*>(managed)->dl_tensor;
  }
  if (read_only && access == Access::write) {
    throw InvalidArgument(array.title() + " is read-only; expected an array that can be written");
  }
  const nb::object dtype = exported[1];
  imported.dtype = dtype.is_none() ? dtype_of(imported.tensor.dtype) : dtype_named(text_of(dtype));
  return imported;
}

void Call::require_unwatched(const Argument& array, const Type& type) const {
  if (kind_ == Kind::planning) return;
  if (nb::cast<bool>(call_method(type.framework, "has_tangent", array.value))) {
    throw InvalidArgument(array.title() + " has a tangent, and foveal has no forward mode");
  }
  const bool has_operator = kind_ == Kind::recordable;
  if (nb::cast<bool>(call_method(type.framework, "intercepts", array.value, has_operator))) {
    throw Intercepted(
        array.title() +
            " is traced, transformed or faked by its framework, which would not see this call; "
            "expected a plain array, outside any trace",
        type.framework);
  }
}

TorchState Call::known_torch_state() {
  if (!torch_state_) torch_state_ = torch_state();
  return *torch_state_;
}

void Call::note_torch_write(nb::handle tensor) {
  if (!torch_writes_) torch_writes_ = nb::list();
  nb::borrow<nb::list>(torch_writes_).append(tensor);
}

void Call::also_writes(nb::handle array) {
  if (first_type_.is_torch) note_torch_write(array);
}

Call::Imported Call::import_any(const Argument& array, const Type& type, Access access,
                                bool first) {
  if (type.exchange != nullptr) {
    Imported imported;
    if (type.exchange->dltensor_from_py_object_no_sync(array.value.ptr(), &imported.tensor) != 0) {
      throw nb::python_error();
    }
    if (type.is_torch && imported.tensor.data == nullptr) require_unwatched(array, type);
    if (type.is_torch && access != Access::fresh) {
      check_torch_tensor(array, imported.tensor, known_torch_state().grad_mode);
    }
    if (first) adopt_stream(imported.tensor.device);
    imported.dtype = dtype_of(imported.tensor.dtype);
    // Another framework's array must first be ordered before our stream, which a capsule does.
    if (type.exchange == first_type_.exchange) return imported;
  } else if (first) {
    ask_for_stream();
  }
  const Imported imported = import_capsule(array, type, access);
  // Its framework may free, change or read it as soon as the call returns, on a stream of its own.
  if (device_.kind != DeviceKind::cpu && !type.framework.is(first_type_.framework)) {
    const nb::int_ own(reinterpret_cast<std::uintptr_t>(context_.stream));
    mixes_streams_ |= !call_method(type.framework, "stream", array.value).equal(own);
  }
  return imported;
}

Call::Imported Call::import(const Argument& array, Access access) {
  const Type type = type_of(array);
  const bool first = !first_;
  if (first) {
    first_ = array.value;
    first_type_ = type;
  }
  if (type.may_be_abstract && access != Access::fresh) require_unwatched(array, type);
  if (type.is_torch && access != Access::fresh) {
    if (known_torch_state().may_be_watching) require_unwatched(array, type);
    if (access == Access::write) note_torch_write(array.value);
  }
  try {
    return import_any(array, type, access, first);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception) || error.matches(PyExc_MemoryError)) throw;
    // The tensors of torch.func look plain but have no memory, so the quick test need not ask.
    if (type.is_torch) require_unwatched(array, type);
    cannot_share(array, error);
  }
}

bool Call::graph_outlives_arrays() const {
  const bool has_graphs = device_.kind == DeviceKind::cuda || device_.kind == DeviceKind::hip;
  return has_graphs && !first_type_.is_torch && !waits_ && is_capturing(device_, context_.stream);
}

void Call::adopt_stream(DLDevice device) {
  if (device.device_type == kDLCPU) return;
  if (device.device_type != kDLCUDA && device.device_type != kDLROCM) {
    ask_for_stream();
  } else if (first_type_.exchange->current_work_stream(device.device_type, device.device_id,
                                                       &context_.stream) != 0) {
    throw nb::python_error();
  }
}

void Call::ask_for_stream() {
  const nb::object stream = call_method(first_type_.framework, "stream", first_);
  waits_ = stream.is_none();
  if (!waits_) context_.stream = reinterpret_cast<void*>(nb::cast<std::uintptr_t>(stream));
}

TensorView Call::view_of(const Argument& array, Access access) {
  if (array.value.is_none()) return {};
  const bool first = !first_;
  const auto [tensor, dtype] = import(array, access);
  if (dtype == DType::none) {
    const nb::str name(nb::getattr(array.value, "dtype", nb::str("unknown")));
    throw InvalidType(array.title() + " has dtype " + name.c_str() +
                      "; expected float16, bfloat16, float32, float8_e4m3fn, " +
                      "float8_e5m2, int8, int32, int64 or bool, as the argument needs");
  }
  const TensorView view = to_view(array, tensor, dtype);
  if (first) device_ = view.device;
  return view;
}

TensorView Call::read(nb::handle array, const char* name) {
  return view_of({operation_, name, array}, Access::read);
}

TensorView Call::write(nb::handle array, const char* name) {
  return view_of({operation_, name, array}, Access::write);
}

TensorView Call::read_or_fill(nb::handle value, const char* name) {
  const Argument argument{operation_, name, value};
  if (value.is_none() || !argument.is_scalar()) return read(value, name);
  const double number = argument.real();
  if (!(std::abs(number) <= std::numeric_limits<float>::max())) {
    argument.wrong_value("a number that is finite in float32");
  }
  const char* maker = graph_outlives_arrays() ? "lasting_scalar" : "scalar";
  return read(keep(call_method(first_type_.framework, maker, first_, number)), name);
}

nb::object Call::allocate(TensorView& view) {
  nb::object array;
  if (first_type_.is_torch) {
    if (!torch_) torch_.emplace(first_, device_);
    array = torch_->allocate(view);
  } else {
    array = call_method(first_type_.framework, "empty", first_, shape_of(view),
                        to_string(view.dtype).data());
  }
  view = view_of({operation_, "the result", array}, Access::fresh);
  return array;
}

nb::object Call::allocate_filled(TensorView& view, double value) {
  nb::object array = call_method(first_type_.framework, "full", first_, shape_of(view),
                                 to_string(view.dtype).data(), value);
  view = view_of({operation_, "the result", array}, Access::fresh);
  return array;
}

void Call::use_workspace(nb::handle array) {
  if (array.is_none()) return;
  const Argument argument{operation_, "workspace", array};
  const DLTensor tensor = import(argument, Access::write).tensor;
  const TensorView view = to_view(argument, tensor, DType::i8);
  if (view.device != device_) {
    throw InvalidArgument(argument.title() + " is on " + to_string(view.device) + "; expected " +
                          to_string(device_));
  }
  if (!view.is_row_major()) throw InvalidArgument(argument.title() + " must be contiguous");
  context_.workspace_bytes = static_cast<std::size_t>(view.elements()) * tensor.dtype.bits / 8;
  // An empty array may have no address, but it must not pass for an absent one.
  context_.workspace = view.data != nullptr ? view.data : this;
}

void Call::run_unlocked(const std::function<void(const Context&)>& work) {
  const auto note_writes = [&] {
    if (torch_writes_) note_torch_writes(torch_writes_);
  };
  try {
    const Unlocked unlocked;
    std::optional<internal::InterruptCheck> interrupts;
    if (device_.kind == DeviceKind::cpu) interrupts.emplace([&] { run_signal_handlers(unlocked); });
    Scratch scratch(*this, unlocked);
    Context context = context_;
    if (first_type_.lends_scratch && !graph_outlives_arrays()) context.allocator = &scratch;
    work(context);
    if (waits_ || (mixes_streams_ && !is_capturing(device_, context.stream))) {
      synchronize(device_, context.stream);
    }
  } catch (const InvalidArgument&) {
    throw;  // Nothing has been written.
  } catch (const std::exception&) {
    note_writes();
    throw;
  }
  note_writes();
}

void* Call::allocate_scratch(std::size_t bytes, const Unlocked& unlocked) {
  auto size = static_cast<std::int64_t>(bytes);
  // torch's allocator would find a oneAPI device from a data pointer, and here there is none.
  if (first_type_.exchange == nullptr || device_.kind == DeviceKind::sycl) {
    const Unlocked::Pause locked(unlocked);
    TensorView view(nullptr, DType::i8, {size});
    kept_.push_back(allocate(view));
    return view.data;
  }
  DLTensor prototype{nullptr, dlpack_device(device_), 1, {kDLUInt, 8, 1}, &size};
  DLManagedTensorVersioned* tensor = nullptr;
  std::string reason;
  const auto note = [](void* text, const char* /*kind*/, const char* message) {
    *static_cast<std::string*>(text) = message;
  };
  if (first_type_.exchange->managed_tensor_allocator(&prototype, &tensor, &reason, note) != 0) {
    throw OutOfMemory(std::string(operation_) + ": could not allocate the workspace: " + reason);
  }
  scratch_.push_back(tensor);
  return static_cast<std::byte*>(tensor->dl_tensor.data) + tensor->dl_tensor.byte_offset;
}

}  // namespace foveal::python
