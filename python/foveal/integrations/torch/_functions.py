"""foveal's functions, in a form that `torch.compile` can trace with no break in its graph.

The dispatcher costs more host time than a whole direct call, so eager calls go round it.
"""

from typing import Any, Literal

from torch import Tensor
from torch.compiler import is_compiling

import foveal
from foveal import PackedWeights, Rope
from foveal.integrations.torch import _recorded


def attention(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Any:
    """`foveal.attention`, which can also be compiled."""
    if is_compiling():
        return _recorded.attention(q, k, v, **options)
    return foveal.attention(q, k, v, **options)


def matmul(a: Tensor, b: Tensor | PackedWeights, **options: Any) -> Tensor:
    """`foveal.matmul`, which can also be compiled."""
    if is_compiling():
        return _recorded.matmul(a, b, **options)
    return foveal.matmul(a, b, **options)


def grouped_matmul(a: Tensor, b: Tensor | PackedWeights, offsets: Tensor, **options: Any) -> Tensor:
    """`foveal.grouped_matmul`, which can also be compiled."""
    if is_compiling():
        return _recorded.grouped_matmul(a, b, offsets, **options)
    return foveal.grouped_matmul(a, b, offsets, **options)


def apply_rope(
    x: Tensor,
    positions: Tensor | None,
    rope: Rope,
    *,
    layout: Literal["bshd", "bhsd"] = "bshd",
    out: Tensor | None = None,
) -> Tensor:
    """`foveal.apply_rope`, which can also be compiled."""
    if is_compiling():
        return _recorded.apply_rope(x, positions, rope, layout, out)
    return foveal.apply_rope(x, positions, rope, layout=layout, out=out)


def append(
    k: Tensor,
    v: Tensor | None,
    k_cache: Tensor,
    v_cache: Tensor | None,
    slots: Tensor,
    **options: Any,
) -> None:
    """`foveal.append`, which can also be compiled."""
    if is_compiling():
        _recorded.append(k, v, k_cache, v_cache, slots, **options)
    else:
        foveal.append(k, v, k_cache, v_cache, slots, **options)
