"""Lets tests that are written for torch run on a device that can reach host memory.

A stand-in for the extension passes each CPU tensor on as that device's array at the same address.
"""

import dataclasses
import types

import torch

import foveal
from foveal import _core
from support.memory import RawArray


class Lent(RawArray):
    device = None
    memory_type = None  # The `device` fixture sets it.

    def __init__(self, tensor):
        place = types.SimpleNamespace(
            address=tensor.data_ptr(), dlpack_device=self.memory_type.dlpack_device
        )
        name = str(tensor.dtype).removeprefix("torch.")
        super().__init__(place, 0, name, tensor.shape, tensor.stride())
        self.tensor, self.tolist = tensor, tensor.tolist

    def __setitem__(self, index, value):
        self.tensor[index] = value

    def __array_namespace__(self):
        return _Namespace()


class _Namespace:
    def __getattr__(self, dtype):
        return getattr(torch, dtype)

    @staticmethod
    def empty(shape, dtype, device):
        return Lent(torch.empty(shape, dtype=dtype))


def _lent(value):
    if isinstance(value, torch.Tensor):
        return Lent(value)
    if isinstance(value, foveal.Rope):
        return dataclasses.replace(value, cos=_lent(value.cos), sin=_lent(value.sin))
    return type(value)(map(_lent, value)) if isinstance(value, list | tuple) else value


def _returned(value):
    if isinstance(value, Lent):
        return value.tensor
    if isinstance(value, dict):
        return {name: _returned(item) for name, item in value.items()}
    if isinstance(value, _core.KVCache):
        return Lender(value)
    return tuple(map(_returned, value)) if isinstance(value, tuple) else value


class Lender:
    """The extension, or one of its objects, with tensors lent to each call."""

    def __init__(self, inner=_core):
        self._inner = inner

    def __getattr__(self, name):
        member = getattr(self._inner, name)
        if not callable(member):
            return _returned(member)
        return lambda *arguments: _returned(member(*map(_lent, arguments)))
