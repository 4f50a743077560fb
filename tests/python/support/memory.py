"""Raw memory on each kind of device, and DLPack views of it with any dtype and strides.

No framework can express all that the engine accepts (torch has no negative strides, dpctl no
bfloat16), and without one a test process starts in under a second.
"""

import ctypes
import functools
import types
import weakref
from ctypes import POINTER, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p
from pathlib import Path

import numpy as np

import foveal


class HostMemory:
    """Zeroed bytes at a multiple of 256. Each kind of device has a class like this one."""

    dlpack_device = (1, 0)

    def __init__(self, size):
        self._bytes = np.zeros(size + 256, np.uint8)
        self.address = self._bytes.ctypes.data + -self._bytes.ctypes.data % 256

    def write(self, offset, data):
        ctypes.memmove(self.address + offset, data.ctypes.data, data.nbytes)

    def read(self, offset, data):
        ctypes.memmove(data.ctypes.data, self.address + offset, data.nbytes)


@functools.cache
def _driver():
    library = ctypes.CDLL("libcuda.so.1")
    context = c_void_p()
    assert library.cuInit(0) == 0
    assert library.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    return library, context


def _cuda(name, *arguments):
    library, context = _driver()
    status = library.cuCtxSetCurrent(context) or getattr(library, name)(*arguments)
    assert status == 0, f"{name} failed with CUDA error {status}"


class CudaMemory:
    dlpack_device = (2, 0)

    def __init__(self, size):
        address = c_uint64()
        _cuda("cuMemAlloc_v2", ctypes.byref(address), c_size_t(size + 1))
        weakref.finalize(self, _driver()[0].cuMemFree_v2, address)
        _cuda("cuMemsetD8_v2", address, 0, c_size_t(size))
        self.address = address.value

    def write(self, offset, data):
        target = c_uint64(self.address + offset)
        _cuda("cuMemcpyHtoD_v2", target, c_void_p(data.ctypes.data), c_size_t(data.nbytes))

    def read(self, offset, data):
        source = c_uint64(self.address + offset)
        _cuda("cuMemcpyDtoH_v2", c_void_p(data.ctypes.data), source, c_size_t(data.nbytes))


@functools.cache
def hip_runtime():
    """The library that the engine has opened."""
    foveal.device_model("hip:0")
    mapped = Path("/proc/self/maps").read_text().split()
    return ctypes.CDLL(next(word for word in mapped if "/libamdhip64.so" in word))


def hip(name, *arguments):
    status = getattr(hip_runtime(), name)(*arguments)
    assert status == 0, f"{name} failed with HIP error {status}"


class HipMemory:
    dlpack_device = (10, 0)

    def __init__(self, size):
        address = c_void_p()
        hip("hipMalloc", ctypes.byref(address), c_size_t(size + 1))
        weakref.finalize(self, hip_runtime().hipFree, address)
        hip("hipMemset", address, 0, c_size_t(size))
        self.address = address.value

    def write(self, offset, data):
        target = c_void_p(self.address + offset)
        hip("hipMemcpy", target, c_void_p(data.ctypes.data), c_size_t(data.nbytes), 1)

    def read(self, offset, data):
        source = c_void_p(self.address + offset)
        hip("hipMemcpy", c_void_p(data.ctypes.data), source, c_size_t(data.nbytes), 2)


@functools.cache
def sycl_queue():
    """On the device that the engine calls sycl:0."""
    import dpctl

    return dpctl.SyclQueue(dpctl.get_devices()[0])


class SyclMemory:
    dlpack_device = (14, 0)

    def __init__(self, size):
        from dpctl.memory import MemoryUSMDevice

        self._memory = MemoryUSMDevice(size + 1, alignment=256, queue=sycl_queue())
        self.address = self._memory._pointer
        self.write(0, np.zeros(size + 1, np.uint8))  # The CPU runtime's memset is far slower.

    def _from(self, offset, size):
        interface = {**self._memory.__sycl_usm_array_interface__, "shape": (size,)}
        interface["data"] = (self.address + offset, False)
        return type(self._memory)(types.SimpleNamespace(__sycl_usm_array_interface__=interface))

    def write(self, offset, data):
        self._from(offset, data.nbytes).copy_from_host(data.reshape(-1).view(np.uint8))

    def read(self, offset, data):
        self._from(offset, data.nbytes).copy_to_host(data.reshape(-1).view(np.uint8))


class _ManagedTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
        ("manager", c_void_p),
        ("deleter", c_void_p),
    )


_TYPE_CODES = {
    "int": 0,
    "uint": 1,
    "float8_e4m3fn": 10,
    "float8_e5m2": 12,
    "float": 2,
    "bfloat": 4,
    "bool": 6,
}
_CAPSULE_NAME = b"dltensor"
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class RawArray:
    """A view of `memory` from byte `offset`. Strides count elements."""

    def __init__(self, memory, offset, dtype, shape, strides):
        self.memory = memory
        self.dtype = np.dtype(dtype)
        self.shape = tuple(shape)
        code = next(code for kind, code in _TYPE_CODES.items() if self.dtype.name.startswith(kind))
        sizes = c_int64 * len(shape)
        self._tensor = _ManagedTensor(
            memory.address + offset,
            memory.dlpack_device,
            len(shape),
            code,
            8 * self.dtype.itemsize,
            1,
            sizes(*shape),
            sizes(*strides),
        )

    def __dlpack_device__(self):
        return self.memory.dlpack_device

    def __dlpack__(self, **_):
        return _new_capsule(ctypes.addressof(self._tensor), _CAPSULE_NAME, None)


class Mirror:
    """Copies NumPy arrays to a device, and keeps their strides, alignment and sharing.

    Each buffer lies between bands of NaN, so that a read out of bounds spoils the result and a
    write out of bounds is seen.
    """

    BAND = 512

    def __init__(self, memory_type):
        self._memory_type = memory_type
        self._buffers = {}

    @staticmethod
    def _owner(array):
        while isinstance(array.base, np.ndarray):
            array = array.base
        assert array.flags.owndata, "make views by slicing, transposing or broadcasting"
        return array

    @staticmethod
    def _bytes(owner):
        return owner.ravel("K").view(np.uint8)

    def put(self, value):
        """The device's view of an array; any other value as it is."""
        if isinstance(value, foveal.PreparedMask):
            return foveal.PreparedMask(*map(self.put, value))
        if isinstance(value, foveal.PackedWeights):
            return foveal.PackedWeights(*map(self.put, vars(value).values()))
        if not isinstance(value, np.ndarray):
            return value
        owner = self._owner(value)
        if id(owner) not in self._buffers:
            band = np.full(self.BAND, 0xFF, np.uint8)
            image = np.concatenate([band, self._bytes(owner), band])
            memory = self._memory_type(image.size)
            memory.write(0, image)
            self._buffers[id(owner)] = (owner, memory, image)
        memory = self._buffers[id(owner)][1]
        offset = self.BAND + (value.ctypes.data - owner.ctypes.data if value.size else 0)
        strides = [stride // value.itemsize for stride in value.strides]
        return RawArray(memory, offset, value.dtype, value.shape, strides)

    def fetch(self, *written):
        """Copies these arrays back, and checks that no other byte has changed."""
        for owner, memory, image in self._buffers.values():
            now = np.empty_like(image)
            memory.read(0, now)
            for array in written:
                if array.size and self._owner(array) is owner:
                    offset = self.BAND + array.ctypes.data - owner.ctypes.data
                    view = (array.shape, f"u{array.itemsize}")
                    bits = np.ndarray(*view, now, offset, array.strides)
                    np.ndarray(*view, image, offset, array.strides)[...] = bits
                    array.view(bits.dtype)[...] = bits
            changed = np.flatnonzero(now != image) - self.BAND
            assert changed.size == 0, (
                f"bytes {changed[:8]}... of a {owner.dtype} buffer of shape {owner.shape} changed"
            )
