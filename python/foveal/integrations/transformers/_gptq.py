"""Reads a layer of a GPTQ or AWQ checkpoint.

Their libraries repack a layer for their own kernels as they load it, so the files are read here.
"""

from typing import Any

import torch
from torch import Tensor, nn

from foveal.integrations.torch import QuantisedLinear
from foveal.integrations.torch._codes import fields_of, layer_of_codes

_AWQ_FIELD_OF_COLUMN = [0, 4, 1, 5, 2, 6, 3, 7]


class _Packed:
    marker = "qweight"
    formats: tuple[str, ...]

    def __init__(self, settings: dict[str, Any], model: nn.Module) -> None:
        named = (settings.get(key) for key in ("checkpoint_format", "format", "version"))
        self.format = str(next(filter(None, named), self.formats[0])).lower()
        if self.format not in self.formats or settings.get("is_marlin_format"):
            raise ValueError(f"its format is {self.format!r}; expected {' or '.join(self.formats)}")
        for key in ("rotation", "adapter"):
            if settings.get(key):
                raise ValueError(f"it has a {key}, which foveal does not apply")
        self.group_size = settings.get("group_size", 128)

    def _groups(self, stored: dict[str, Tensor], depth: int) -> Tensor:
        if "g_idx" in stored:
            return stored["g_idx"].long()
        size = self.group_size if self.group_size > 0 else depth
        if -(-depth // size) != len(stored["scales"]):
            raise ValueError(
                f"it has {len(stored['scales'])} groups, but group_size is {self.group_size}"
            )
        return torch.arange(depth) // size


class Gptq(_Packed):
    formats = ("gptq", "gptq_v2")

    def layer(self, name: str, stored: dict[str, Tensor], depth: int) -> QuantisedLinear:
        words, zeros = stored["qweight"], stored["qzeros"]
        bits = 32 * len(words) // depth  # A checkpoint may give each layer its own.
        if words.dtype != torch.int32 or bits not in (2, 4, 8):
            raise ValueError(f"it has {bits} bits in {words.dtype}; expected 2, 4 or 8 in int32")
        if self.format == "gptq":  # It stores each zero less one.
            zeros = zeros + sum(1 << shift for shift in range(0, 32, bits))
        zeros = fields_of(zeros, bits)[:, : words.shape[1]]
        codes = fields_of(words.t(), bits).t()
        return layer_of_codes(
            codes,
            bits,
            stored["scales"],
            zeros,
            self._groups(stored, depth),
            bias=stored.get("bias"),
        )


class Awq(_Packed):
    formats = ("gemm",)

    def layer(self, name: str, stored: dict[str, Tensor], depth: int) -> QuantisedLinear:
        fields = (fields_of(stored[key], 4) for key in ("qweight", "qzeros"))
        codes, zeros = (x.view(len(x), -1, 8)[..., _AWQ_FIELD_OF_COLUMN].flatten(1) for x in fields)
        return layer_of_codes(
            codes, 4, stored["scales"], zeros, self._groups(stored, depth), bias=stored.get("bias")
        )
