"""Which of a host's calls foveal cannot run, and the warning when the host runs one itself."""

import warnings

import torch
from torch import Tensor

from foveal._core import MAX_HEAD_DIM, MAX_VALUE_DIM
from foveal.integrations import HandBackWarning
from foveal.integrations.torch._autocast import FLOATS


def obstacle(q: Tensor, k: Tensor, v: Tensor, dropout: float, *others: Tensor | None) -> str | None:
    """Why foveal cannot run a call that is valid for the host; None if it can."""
    if dropout:
        return f"dropout is {dropout}, and foveal has none"
    if torch.is_grad_enabled() and any(
        x is not None and x.requires_grad for x in (q, k, v, *others)
    ):
        return "a gradient is needed, and foveal has no backward pass (use torch.no_grad())"
    if q.dtype not in FLOATS:
        return f"query has dtype {q.dtype}; expected float32, bfloat16 or float16"
    if not (q.is_cuda or q.is_cpu or q.is_xpu):
        return f"query is on {q.device}; expected a CPU, CUDA or XPU device"
    if not 0 < q.shape[-1] <= MAX_HEAD_DIM or v.shape[-1] > MAX_VALUE_DIM:
        return (
            f"the head sizes are {q.shape[-1]} and {v.shape[-1]}; "
            f"expected 1 to {MAX_HEAD_DIM}, and up to {MAX_VALUE_DIM}"
        )
    return None


def warn_of_hand_back(work: str, reason: str) -> None:
    """All come from this line, so Python shows each message once."""
    warnings.warn(f"{work}: {reason}", HandBackWarning, stacklevel=1)
