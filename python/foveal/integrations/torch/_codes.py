"""Makes a layer from integer weights with any bits, groups and order of rows."""

from typing import Any

import torch
from torch import Tensor

import foveal
from foveal.integrations.torch._linear import QuantisedLinear

_GROUPS = (128, 64, 32)


def fields_of(words: Tensor, bits: int) -> Tensor:
    """Each row's fields of that many bits, the lowest first."""
    octets = words.contiguous().view(torch.uint8)
    parts = [octets >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
    return torch.stack(parts, -1).flatten(1)


def _common_group(groups: Tensor) -> int:
    """The largest of matmul's group sizes within which all rows share their scales."""
    depth = len(groups)
    for size in (depth, *_GROUPS):
        if torch.equal(groups[::size].repeat_interleave(size)[:depth], groups):
            return size
    raise ValueError("its groups of rows are not multiples of 32")


def layer_of_codes(
    codes: Tensor, bits: int, scales: Tensor, zeros: Tensor, groups: Tensor, **others: Any
) -> QuantisedLinear:
    """Row r is (codes[r] - zeros[groups[r]]) * scales[groups[r]]. Codes and zeros are uint8."""
    depth, width = codes.shape
    if groups.shape != (depth,) or not 0 <= int(groups.min()) <= int(groups.max()) < len(scales):
        raise ValueError(f"its {len(scales)} groups of scales do not cover its {depth} rows")
    if scales.shape != zeros.shape or scales.shape[1] != width:
        raise ValueError(
            f"its scales are {list(scales.shape)}, and zeros {list(zeros.shape)}; "
            f"expected {width} columns"
        )
    rows = None
    if bool((groups.diff() < 0).any()):  # Quantised in order of importance.
        groups, rows = groups.sort(stable=True)
        codes = codes[rows]
    size, middle = _common_group(groups), 1 << (bits - 1)
    symmetric = bool((zeros == middle).all())

    if bits > 4 and symmetric and size in (depth, 128):
        signed = (codes - middle).view(torch.int8)
        return QuantisedLinear(signed, scale=scales[groups[::size]], rows=rows, **others)
    if bits > 4:
        # 8-bit weights have neither zeros nor small groups, so each becomes two of 4 bits.
        codes, zeros = (torch.cat([x >> 4, x & 15]) for x in (codes, zeros))
        groups = torch.cat([groups, groups + len(scales)])
        scales = torch.cat([16 * scales.float(), scales.float()])
        rows = (torch.arange(depth) if rows is None else rows).repeat(2)
        size = _common_group(groups)
    firsts = groups[::size]
    packed = foveal.pack_weights(
        codes, scales=scales[firsts], zeros=None if symmetric and bits == 4 else zeros[firsts]
    )
    return QuantisedLinear(packed, rows=rows, **others)
