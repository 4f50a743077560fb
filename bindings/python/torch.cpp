#include "torch.h"

#include <algorithm>
#include <array>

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

  nb::object module = nb::module_::import_("torch");
  nb::object empty_like = module.attr("empty_like");
  nb::object is_grad_enabled = module.attr("is_grad_enabled");
  nb::object contiguous_format = module.attr("contiguous_format");
  nb::object requires_grad = interned("requires_grad");
  nb::object new_empty = interned("new_empty");
  nb::tuple dtype_keyword = nb::make_tuple(interned("dtype"));
  nb::tuple format_keyword = nb::make_tuple(interned("memory_format"));
  std::array<nb::object, static_cast<std::size_t>(DType::boolean) + 1> dtypes;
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

}  // namespace

void check_torch_tensor(const Argument& array, const DLTensor& tensor) {
  if (nb::getattr(array.value, torch().requires_grad).ptr() == Py_True &&
      torch().is_grad_enabled().ptr() == Py_True) {
    throw InvalidArgument(array.title() +
                          " requires grad, and foveal has no backward pass; call it under "
                          "torch.no_grad() or torch.inference_mode()");
  }
  // Only the imaginary part of a conjugate is negated lazily, and it is never contiguous.
  const bool strided =
      tensor.ndim > 0 && tensor.strides != nullptr && tensor.strides[tensor.ndim - 1] != 1;
  if (strided && nb::cast<bool>(array.value.attr("is_neg")())) {
    throw InvalidArgument(array.title() + " is negated lazily; call resolve_neg() on it");
  }
}

nb::object new_torch_tensor(nb::handle like, const TensorView& like_view,
                            const TensorView& wanted) {
  const Torch& t = torch();
  const bool same_dtype = wanted.dtype == like_view.dtype;
  if (same_dtype && std::ranges::equal(wanted.sizes(), like_view.sizes())) {
    const std::array arguments{like.ptr(), t.contiguous_format.ptr()};
    PyObject* keywords = like_view.is_row_major() ? nullptr : t.format_keyword.ptr();
    return checked(PyObject_Vectorcall(t.empty_like.ptr(), arguments.data(), 1, keywords));
  }
  const nb::object shape = checked(PyTuple_New(wanted.rank));
  for (int axis = 0; axis < wanted.rank; ++axis) {
    PyTuple_SetItem(shape.ptr(), axis, nb::int_(wanted.shape[axis]).release().ptr());
  }
  const std::array arguments{like.ptr(), shape.ptr(),
                             t.dtypes[static_cast<std::size_t>(wanted.dtype)].ptr()};
  PyObject* keywords = same_dtype ? nullptr : t.dtype_keyword.ptr();
  return checked(PyObject_VectorcallMethod(t.new_empty.ptr(), arguments.data(), 2, keywords));
}

}  // namespace foveal::python
