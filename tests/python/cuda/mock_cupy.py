"""As much of CuPy as foveal asks for, on the mock driver. `made` lists the arrays' shapes."""

import contextlib
import sys
from types import SimpleNamespace

from mock_calls import array

from support.memory import RawArray

STREAM = 5
made = []


class Array(RawArray):
    device = contextlib.nullcontext()

    def __setitem__(self, index, value):
        """The mock has no memory."""


def empty(shape, dtype="float16"):
    made.append(shape)
    new = array(*shape, dtype=dtype)
    new.__class__ = Array
    return new


sys.modules["cupy"] = SimpleNamespace(
    ndarray=Array,
    empty=empty,
    cuda=SimpleNamespace(get_current_stream=lambda: SimpleNamespace(ptr=STREAM)),
)
