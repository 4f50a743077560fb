"""Which of a host's calls foveal cannot run."""

import warnings

import torch
from torch import Tensor

from foveal.integrations import HandBackWarning

_DTYPES = (torch.float32, torch.bfloat16, torch.float16)
_LARGEST_HEAD = 576
_LARGEST_VALUE_HEAD = 512


def obstacle(q: Tensor, k: Tensor, v: Tensor, dropout: float, *others: Tensor | None) -> str | None:
    """Why foveal cannot run a call that is valid for the host; None if it can."""
    if dropout:
        return f"dropout is {dropout}, and foveal has none"
    if torch.is_grad_enabled() and any(
        x is not None and x.requires_grad for x in (q, k, v, *others)
    ):
        return "a gradient is needed, and foveal has no backward pass (use torch.no_grad())"
    if q.dtype not in _DTYPES:
        return f"query has dtype {q.dtype}; expected float32, bfloat16 or float16"
    if not (q.is_cuda or q.is_cpu or q.is_xpu):
        return f"query is on {q.device}; expected a CPU, CUDA or XPU device"
    if q.shape[-1] > _LARGEST_HEAD or v.shape[-1] > _LARGEST_VALUE_HEAD:
        return (
            f"the head sizes are {q.shape[-1]} and {v.shape[-1]}; "
            f"the limits are {_LARGEST_HEAD} and {_LARGEST_VALUE_HEAD}"
        )
    return None


def warn_of_hand_back(work: str, reason: str) -> None:
    """All come from this line, so Python shows each message once."""
    warnings.warn(f"{work}: {reason}", HandBackWarning, stacklevel=1)


def autocast(*tensors: Tensor) -> tuple[Tensor, ...]:
    """The tensors as `torch.autocast`, if it is on, would hand them to a matrix product."""
    if not torch._C._is_any_autocast_enabled():
        return tensors
    device = tensors[0].device.type
    if not torch.is_autocast_enabled(device):
        return tensors
    dtype = torch.get_autocast_dtype(device)
    return tuple(x.to(dtype) if x.dtype in _DTYPES else x for x in tensors)
