"""torch's DLPack allocator cannot make an XPU tensor: it finds the device from a data pointer."""

import ctypes
from ctypes import CFUNCTYPE, PYFUNCTYPE, c_char_p, c_int, c_uint32, c_void_p, py_object

import pytest

import foveal
from support import reference
from support.arrays import F32, normals
from support.memory import sycl_queue

pytestmark = pytest.mark.backends("sycl")

_NAME = b"dlpack_exchange_api"
_DLTENSOR_BYTES = 48
_Allocator = CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_void_p)
_Viewer = PYFUNCTYPE(c_int, py_object, c_void_p)
_new_capsule = PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class ExchangeApi(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("previous", c_void_p),
        ("allocate", _Allocator),
        ("managed_from_and_to_object", c_void_p * 2),
        ("view", _Viewer),
        ("current_stream", c_void_p),
    )


def _view(array, tensor):
    ctypes.memmove(tensor, ctypes.addressof(array._tensor), _DLTENSOR_BYTES)
    return 0


_API = ExchangeApi(version=(1, 2), allocate=_Allocator(lambda *_: -1), view=_Viewer(_view))


def test_scratch_does_not_come_from_the_exchange_api(backend, torch, monkeypatch):
    if not sycl_queue().sycl_device.is_cpu:
        pytest.skip("this test lends host memory, which only a CPU device can reach")
    from support.lending import Lent

    monkeypatch.setattr(Lent, "memory_type", backend.memory)

    class LikeXpu(Lent):
        __dlpack_c_exchange_api__ = _new_capsule(ctypes.addressof(_API), _NAME, None)

    a, b = normals(F32, (20, 300), (300, 30))
    out = foveal.matmul(
        *(LikeXpu(torch.from_numpy(x)) for x in (a, b)), schedule="split_k", splits=3
    )
    reference.assert_close(out.tensor.numpy(), reference.matmul(a, b), F32)
