"""What a script that runs against mock_driver.c starts with."""

import ctypes
import itertools
import math
from types import SimpleNamespace

import foveal
from support.memory import RawArray

driver = ctypes.CDLL("libcuda.so.1")
_addresses = itertools.count(1 << 40, 1 << 32)


def variable(name):
    return ctypes.c_int.in_dll(driver, name)


def array(*shape, dtype="float16", device=0):
    """It has an address and no memory: the mock reads nothing."""
    memory = SimpleNamespace(address=next(_addresses), dlpack_device=(2, device))
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return RawArray(memory, 0, dtype, shape, strides)


def multiply(m=16, device=0):
    """One kernel, the quickest to compile, whatever m is."""
    a, b, out = (array(*shape, device=device) for shape in ((m, 512), (512, 64), (m, 64)))
    workspace = array(1 << 28, device=device)
    foveal.matmul(a, b, out=out, workspace=workspace, tile=(16, 64))


def failure(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "no error"
