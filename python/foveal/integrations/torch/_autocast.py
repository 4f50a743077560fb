"""Mixed precision, which torch applies only to its own operators."""

from typing import Any

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.bfloat16, torch.float16)


def autocast(first: Tensor, *others: Tensor | None) -> tuple[Any, ...]:
    """The tensors, masks too, as `torch.autocast` would hand them to torch's attention."""
    tensors = (first, *others)
    if not torch._C._is_any_autocast_enabled():
        return tensors
    device = first.device.type
    if not torch.is_autocast_enabled(device):
        return tensors
    dtype = torch.get_autocast_dtype(device)
    return tuple(x.to(dtype) if x is not None and x.dtype in FLOATS else x for x in tensors)
