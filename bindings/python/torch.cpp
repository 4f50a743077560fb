#include "torch.h"

#include <algorithm>
#include <array>
#include <vector>

#include "gil.h"

namespace foveal::python {
namespace {

/// Looked up once and kept for good: a result's allocation is a third of a call's host time.
struct Torch {
  Torch() {
    for (std::size_t index = 1; index < dtypes.size(); ++index) {
      dtypes[index] = module.attr(to_string(static_cast<DType>(index)).data());
    }
  }

  static nb::object interned(const char* name) {
    return nb::steal(PyUnicode_InternFromString(name));
  }

  /// The attribute at the end of `path`, or null if this release of torch lacks it.
  [[nodiscard]] nb::object if_present(std::initializer_list<const char*> path) const {
    nb::object found = module;
    for (const char* name : path) found = nb::getattr(found, name, nb::none());
    return found.is_none() ? nb::object() : found;
  }

  nb::object module = nb::module_::import_("torch");
  nb::object tensor_type = module.attr("Tensor");
  nb::object is_grad_enabled = module.attr("is_grad_enabled");
  nb::object requires_grad = interned("requires_grad");
  nb::object is_tracing = module.attr("_C").attr("_is_tracing");
  nb::object dispatch_modes = module.attr("_C").attr("_len_torch_dispatch_stack");
  nb::object increment_version = module.attr("_C").attr("_increment_version");
  // The modes that run before the dispatcher are on no stack, but they set this variable.
  nb::object mode_variables = nb::module_::import_("torch.utils._python_dispatch").attr("__dict__");
  nb::object in_mode = interned("_is_in_torch_dispatch_mode");
  nb::object dual_variables = nb::module_::import_("torch.autograd.forward_ad").attr("__dict__");
  nb::object dual_level = interned("_current_level");
  nb::object new_empty = interned("new_empty");
  nb::tuple dtype_keyword = nb::make_tuple(interned("dtype"));
  // What torch.compile's code allocates with. It skips the dispatcher, and so half the time.
  nb::object direct_cpu = if_present({"_C", "_dynamo", "guards", "_empty_strided_cpu"});
  nb::object direct_cuda = if_present({"_C", "_dynamo", "guards", "_empty_strided_cuda"});
  nb::object current_gpu = if_present({"_C", "_cuda_getDevice"});
  std::array<nb::object, internal::kDTypeCount> dtypes;
};

const Torch& torch() {
  static const Torch* found = nullptr;  // Not an initialiser: importing may release the GIL.
  if (found == nullptr) found = new Torch();
  return *found;
}

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

nb::object tuple_of(std::span<const std::int64_t> values) {
  nb::object tuple = checked(PyTuple_New(std::ssize(values)));
  for (Py_ssize_t index = 0; index < std::ssize(values); ++index) {
    PyTuple_SetItem(tuple.ptr(), index, checked(PyLong_FromLong(values[index])).release().ptr());
  }
  return tuple;
}

/// A row-major shape, as torch takes it.
struct Spelled {
  std::vector<std::int64_t> sizes;
  nb::object shape, strides;
};

nb::handle direct_allocator(nb::handle like, Device device) {
  const Torch& t = torch();
  if (!like.type().is(t.tensor_type)) return {};
  if (device.kind == DeviceKind::cpu) return t.direct_cpu;
  // torch calls an AMD GPU "cuda" too.
  const bool is_current = device.kind != DeviceKind::sycl && t.current_gpu &&
                          nb::cast<int>(t.current_gpu()) == device.index;
  return is_current ? nb::handle(t.direct_cuda) : nb::handle();
}

}  // namespace

TorchState torch_state() {
  const Torch& t = torch();
  const auto is_set = [](nb::handle function) {
    return PyObject_IsTrue(checked(PyObject_CallNoArgs(function.ptr())).ptr()) != 0;
  };
  // PyDict_GetItem would save and restore the thread's exception, which takes longer than a
  // look-up.
  PyObject* level = PyDict_GetItemWithError(t.dual_variables.ptr(), t.dual_level.ptr());
  PyObject* in_mode = PyDict_GetItemWithError(t.mode_variables.ptr(), t.in_mode.ptr());
  return {.may_be_watching = level == nullptr || PyLong_AsLong(level) >= 0 || in_mode != Py_False ||
                             is_set(t.dispatch_modes) || is_set(t.is_tracing),
          .grad_mode = is_set(t.is_grad_enabled)};
}

bool dispatches_itself(nb::handle type) {
  return !type.attr("__torch_dispatch__").is(torch().tensor_type.attr("__torch_dispatch__"));
}

void note_torch_writes(nb::handle tensors) { torch().increment_version(tensors); }

void check_torch_tensor(const Argument& array, const DLTensor& tensor, bool grad_mode) {
  if (tensor.dtype.code == kDLInt || tensor.dtype.code == kDLBool) return;
  if (grad_mode && nb::getattr(array.value, torch().requires_grad).ptr() == Py_True) {
    throw InvalidArgument(
        array.title() +
        " requires grad, and autograd would not see this call; use torch.no_grad(), "
        "or foveal.integrations.torch.attention, which has a backward pass");
  }
  // Only the imaginary part of a conjugate is negated lazily, and its elements are never adjacent.
  bool has_neighbours = false;
  for (int axis = 0; axis < tensor.ndim && tensor.strides != nullptr; ++axis) {
    has_neighbours |= tensor.strides[axis] == 1 && tensor.shape[axis] > 1;
  }
  if (!has_neighbours && nb::cast<bool>(call_method(array.value, "is_neg"))) {
    throw InvalidArgument(array.title() + " is negated lazily; call resolve_neg() on it");
  }
}

TorchAllocator::TorchAllocator(nb::handle like, Device device)
    : like_(like), direct_(direct_allocator(like, device)) {}

nb::object TorchAllocator::allocate(const TensorView& wanted) const {
  const Torch& t = torch();
  // A model's layers repeat one shape. The GIL guards this, and it is never destroyed.
  static auto& last = *new Spelled;
  if (!last.shape || !std::ranges::equal(last.sizes, wanted.sizes())) {
    const TensorView dense = TensorView::row_major(nullptr, wanted.dtype, wanted.sizes());
    last = {{dense.sizes().begin(), dense.sizes().end()},
            tuple_of(dense.sizes()),
            tuple_of(std::span(dense.strides).first(dense.rank))};
  }
  const nb::object shape = last.shape;
  const nb::handle dtype = t.dtypes[static_cast<std::size_t>(wanted.dtype)];
  if (direct_) return direct_(shape, nb::object(last.strides), dtype);
  const std::array arguments{like_.ptr(), shape.ptr(), dtype.ptr()};
  return checked(unless_exiting([&] {
    return PyObject_VectorcallMethod(t.new_empty.ptr(), arguments.data(), 2, t.dtype_keyword.ptr());
  }));
}

}  // namespace foveal::python
