"""What DLPack leaves to each framework: its current stream, and how to make an array.

The extension calls these. No framework is imported unless one of its arrays was passed in.
"""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

# DLPack's name for stream 0, by its type of device: CUDA's, CUDA's managed memory, and ROCm's.
_DEFAULT_STREAMS = {2: 1, 13: 1, 10: 0}

# NumPy will not export these, so they cross as integers of the same size.
_STAND_INS: dict[np.dtype[Any], type[np.generic]] = {
    np.dtype(ml_dtypes.bfloat16): np.uint16,
    np.dtype(ml_dtypes.float8_e4m3fn): np.uint8,
    np.dtype(ml_dtypes.float8_e5m2): np.uint8,
}


def dtype_name(dtype: Any) -> str:
    """The name of any framework's dtype, as NumPy spells it."""
    if isinstance(dtype, type):
        return dtype.__name__
    return str(dtype).removeprefix("torch.")


def cuda_is_hip() -> bool:
    """Whether the process has a torch that is built for ROCm, which calls its GPUs "cuda"."""
    version = getattr(sys.modules.get("torch"), "version", None)
    return bool(getattr(version, "hip", None))


def _first_where_broadcast(array: Any, strides: Sequence[int]) -> Any:
    return array[(*(slice(None if stride else 1) for stride in strides), ...)]


class Framework:
    """Any array that supports DLPack. New arrays come from its array API namespace."""

    name = "dlpack"
    mutable = True
    abstract = False  # Whether its arrays only stand for others, in a trace.
    lends_scratch = True

    def __init__(self) -> None:
        self._lasting: dict[Any, Any] = {}

    def stream(self, array: Any) -> int | None:
        """The current stream or queue. None if there is none: then a call waits for its work."""
        return None

    def export(self, array: Any, stream: int, writing: bool) -> tuple[object, str | None]:
        """A DLPack capsule that is ready on `stream`, and its dtype if the capsule's stands in."""
        default = _DEFAULT_STREAMS.get(array.__dlpack_device__()[0])
        order = {} if default is None else {"stream": stream or default}
        try:
            return array.__dlpack__(max_version=(1, 1), **order), None
        except TypeError:  # A producer from before DLPack 1.0.
            return array.__dlpack__(**order), None

    def makes_arrays(self, like: Any) -> bool:
        """Whether `empty` gives arrays of this kind. Failing that, it gives NumPy's on the CPU."""
        return self.name in ("numpy", "torch", "cupy") or hasattr(like, "__array_namespace__")

    def empty(self, like: Any, shape: Sequence[int], dtype: str) -> Any:
        if not self.makes_arrays(like):
            if like.__dlpack_device__()[0] != 1:
                raise TypeError(f"cannot make a new {type(like).__name__}: pass out and workspace")
            return np.empty(shape, dtype)
        space = like.__array_namespace__()
        return space.empty(tuple(shape), dtype=getattr(space, dtype), device=like.device)

    def full(self, like: Any, shape: Sequence[int], dtype: str, value: float) -> Any:
        array = self.empty(like, shape, dtype)
        array[...] = value
        return array

    def scalar(self, like: Any, value: float) -> Any:
        return self.full(like, (), "float32", value)

    def lasting_scalar(self, like: Any, value: float) -> Any:
        """For a CUDA graph, which may read it at any later time. It is never freed."""
        key = (like.__dlpack_device__(), value.hex())
        array = self._lasting.setdefault(key, self.empty(like, (), "float32"))
        array[...] = value
        return array

    def distinct(self, array: Any) -> Any:
        """A view with one entry on each axis that `array` is broadcast along."""
        if not self.makes_arrays(array):
            array = np.from_dlpack(array)
        return _first_where_broadcast(array, getattr(array, "strides", ()))

    def holder(self, like: Any, shape: Sequence[int]) -> tuple[Any, Any]:
        """An empty array like this one, and a view of it that is broadcast to `shape`."""
        array = self.empty(like, like.shape, dtype_name(like.dtype))
        return array, array.__array_namespace__().broadcast_to(array, tuple(shape))

    def version(self, array: Any) -> int | None:
        """A number that each write to the array changes, if the framework keeps one."""
        return None


class NumPy(Framework):
    """NumPy's arrays, and anything else that has the buffer protocol."""

    name = "numpy"

    def export(self, array: Any, stream: int, writing: bool) -> tuple[object, str | None]:
        if not isinstance(array, np.ndarray | np.generic):
            array = memoryview(array)
        array = np.asarray(array)
        if not array.flags.aligned:
            if writing:
                raise ValueError("its elements are not aligned to their size")
            array = array.copy()
        stand_in = _STAND_INS.get(array.dtype)
        if stand_in is None:
            return array.__dlpack__(max_version=(1, 0)), None
        return array.view(stand_in).__dlpack__(max_version=(1, 0)), array.dtype.type.__name__

    def empty(self, like: Any, shape: Sequence[int], dtype: str) -> Any:
        array = np.empty(shape, dtype)
        return array.data if isinstance(like, memoryview) else array

    def full(self, like: Any, shape: Sequence[int], dtype: str, value: float) -> Any:
        array = np.full(shape, value, dtype) if value else np.zeros(shape, dtype)
        return array.data if isinstance(like, memoryview) else array

    def scalar(self, like: Any, value: float) -> Any:
        return np.array(value, np.float32)

    def distinct(self, array: Any) -> Any:
        return super().distinct(np.asarray(array))


class Torch(Framework):
    name = "torch"

    def __init__(self) -> None:
        super().__init__()
        self._torch = sys.modules["torch"]

    def stream(self, array: Any) -> int:
        if array.is_cuda:
            return int(self._torch.cuda.current_stream(array.device).cuda_stream)
        if array.is_xpu:
            return int(self._torch.xpu.current_stream(array.device).sycl_queue)
        return 0

    def export(self, array: Any, stream: int, writing: bool) -> tuple[object, str | None]:
        return super().export(array.detach(), stream, writing)

    def has_tangent(self, tensor: Any) -> bool:
        """Whether forward-mode differentiation would carry one on from this tensor."""
        core, forward = self._torch._C, self._torch.autograd.forward_ad
        return (
            forward._current_level >= 0
            and core._is_fwd_grad_enabled()
            and not self._is_off("AutogradFunctionality")
            and forward.unpack_dual(tensor).tangent is not None
        )

    def _is_off(self, key: str) -> bool:
        """As a key is while the kernels beneath it run."""
        core = self._torch._C
        return bool(core._dispatch_tls_is_dispatch_key_excluded(getattr(core.DispatchKey, key)))

    def intercepts(self, tensor: Any, has_operator: bool) -> bool:
        """Whether a call on this tensor has to go through torch's dispatcher.

        A tracer would keep any other call's result as a constant. A dispatch mode that only looks
        on is shown the calls that have an operator.
        """
        torch, core = self._torch, self._torch._C
        if core._is_tracing() or core._functorch.is_functorch_wrapped_tensor(tensor):
            return True
        if torch._is_functional_tensor(tensor):
            return True
        if self._is_off("Python"):
            return False
        if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return True
        if core._dispatch_tls_is_dispatch_key_included(core.DispatchKey.PreDispatch):
            return not self._is_off("PreDispatch")
        if has_operator:
            return bool(core._len_torch_dispatch_stack())
        tracers = core._TorchDispatchModeKey.__members__.values()
        return any(core._get_dispatch_mode(kind) is not None for kind in tracers)

    def recorded(self, operation: str) -> Any:
        return getattr(importlib.import_module("foveal.integrations.torch._recorded"), operation)

    def empty(self, like: Any, shape: Sequence[int], dtype: str) -> Any:
        return like.new_empty(shape, dtype=getattr(self._torch, dtype))

    def full(self, like: Any, shape: Sequence[int], dtype: str, value: float) -> Any:
        return like.new_full(shape, value, dtype=getattr(self._torch, dtype))

    def distinct(self, array: Any) -> Any:
        return _first_where_broadcast(array, array.stride())

    def holder(self, like: Any, shape: Sequence[int]) -> tuple[Any, Any]:
        with self._torch.inference_mode(False):  # Inference tensors have no version.
            # TorchScript's ONNX exporter does not follow a later write into the view.
            array = like.clone() if self._torch.jit.is_tracing() else like.new_empty(like.shape)
            return array, array.expand(shape)

    def version(self, array: Any) -> int:
        if self._torch.compiler.is_dynamo_compiling():  # It would read the version too early.
            return int(self._torch.compiler.disable(self.version)(array))
        return int(array._version)


class CuPy(Framework):
    name = "cupy"

    def stream(self, array: Any) -> int:
        with array.device:
            return int(sys.modules["cupy"].cuda.get_current_stream().ptr)

    def empty(self, like: Any, shape: Sequence[int], dtype: str) -> Any:
        with like.device:
            return sys.modules["cupy"].empty(tuple(shape), np.dtype(dtype))

    def full(self, like: Any, shape: Sequence[int], dtype: str, value: float) -> Any:
        with like.device:
            return super().full(like, shape, dtype, value)

    def holder(self, like: Any, shape: Sequence[int]) -> tuple[Any, Any]:
        array = self.empty(like, like.shape, dtype_name(like.dtype))
        return array, sys.modules["cupy"].broadcast_to(array, tuple(shape))


class Jax(Framework):
    """Its arrays are immutable: only a result that no one else has seen yet is written."""

    name = "jax"
    mutable = False

    def export(self, array: Any, stream: int, writing: bool) -> tuple[object, str | None]:
        return super().export(array.block_until_ready(), stream, writing)

    def full(self, like: Any, shape: Sequence[int], dtype: str, value: float) -> Any:
        return like.__array_namespace__().full(tuple(shape), value, dtype, device=like.device)


class JaxTracer(Jax):
    """What `jit`, `vmap` and `scan` pass in place of arrays."""

    abstract = True

    def has_tangent(self, array: Any) -> bool:
        return False  # The recorded call has its own rules.

    def intercepts(self, array: Any, has_operator: bool) -> bool:
        return True

    def recorded(self, operation: str) -> Any:
        if operation not in ("attention", "matmul", "grouped_matmul"):
            raise ValueError(f"{operation}: JAX can trace only attention and matmul")
        return functools.partial(importlib.import_module("foveal._jax").record, operation)


@dataclass
class XlaBuffer:
    """An array of a compiled JAX program that is running, and that program's stream."""

    buffer: Any
    stream: int


class Xla(Framework):
    name = "xla"
    lends_scratch = False

    def stream(self, array: Any) -> int:
        return int(array.stream)

    def export(self, array: Any, stream: int, writing: bool) -> tuple[object, str | None]:
        return array.buffer.__dlpack__(), None


class OneApi(Framework):
    """dpctl's and dpnp's arrays. Their queues are out of order, so a call waits on both sides."""

    name = "oneapi"

    def export(self, array: Any, stream: int, writing: bool) -> tuple[object, str | None]:
        array.sycl_queue.wait()
        return super().export(array, stream, writing)


@functools.cache
def _instance(kind: type[Framework]) -> Framework:
    return kind()


def framework_of(array: Any) -> Framework | None:
    """None if `array` is not an array. The answer depends on its type alone."""
    for module, name, kind in (
        ("torch", "Tensor", Torch),
        ("numpy", "ndarray", NumPy),
        ("cupy", "ndarray", CuPy),
        ("jax.core", "Tracer", JaxTracer),
        ("jax", "Array", Jax),
        (__name__, "XlaBuffer", Xla),
    ):
        if isinstance(array, getattr(sys.modules.get(module), name, ())):
            return _instance(kind)
    if hasattr(array, "__dlpack__"):
        return _instance(OneApi if hasattr(array, "sycl_queue") else Framework)
    try:
        memoryview(array).release()
    except TypeError:
        return None
    return _instance(NumPy)
