"""Which of a host's calls foveal cannot run, and the warning when the host runs one itself."""

import warnings

import torch
from torch import Tensor
from torch._C import _functorch
from torch.autograd import forward_ad
from torch.compiler import is_compiling

from foveal import _core
from foveal._core import MAX_HEAD_DIM, MAX_VALUE_DIM
from foveal._frameworks import Torch
from foveal.integrations import HandBackWarning
from foveal.integrations.torch._autocast import FLOATS
from foveal.integrations.torch._gradients import LARGEST_HEAD_ON_A_GPU, has_backward, needs_gradient
from foveal.integrations.torch._onnx import is_exporting

_TORCH = Torch()
_missing_by_device: dict[torch.device, str] = {}


def is_recorded(tensor: Tensor) -> bool:
    """Whether a tracer or a transform is at work, so that no tensor's values may be looked at."""
    return is_compiling() or _TORCH.intercepts(tensor, has_operator=False)


def refusal(q: Tensor, k: Tensor, v: Tensor, dropout: float, *others: Tensor | None) -> str | None:
    """Why foveal cannot run a call that is valid for the host; None if it can."""
    tensors = (q, k, v, *others)
    if dropout and not (has_backward(q) and 0 < dropout < 1 and not is_exporting()):
        return (
            f"dropout is {dropout}; foveal has it below 1, on CPUs and NVIDIA GPUs, and outside "
            "an export"
        )
    if not has_backward(q) and needs_gradient(*tensors) and not is_exporting():
        return (
            f"a gradient is needed, and foveal has no backward pass on {q.device} "
            "(use torch.no_grad())"
        )
    if forward_ad._current_level >= 0 and (
        is_compiling()
        or torch._C._are_functorch_transforms_active()
        or any(x is not None and _TORCH.has_tangent(x) for x in tensors)
    ):
        return "a tangent is needed, and foveal has no forward mode"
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


def _find_missing(device: torch.device) -> str:
    try:
        model = _core.device_model(str(device))
    except (RuntimeError, ValueError) as error:
        return str(error)
    if model.backend == "auto":
        return f"{model.name} is a GPU that foveal has no kernels for"
    if device.type != "cuda":
        return ""
    status = _core.kernel_cache_status()
    return "" if status["bundle_entries"] else str(status["compiler_missing"])


def _missing(device: torch.device) -> str:
    """Why foveal has no kernels for the device; empty if it has."""
    if (reason := _missing_by_device.get(device)) is None:
        reason = _missing_by_device[device] = _find_missing(device)
    return reason


def is_hopper(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) == (9, 0)


# What torch.compiler.assume_constant_result does, without loading the compiler.
for _function in (_missing, is_hopper):
    _function._dynamo_marked_constant = True  # type: ignore[union-attr]


def _trains_at_speed(q: Tensor, v: Tensor, dropout: float, *others: Tensor | None) -> bool:
    """Whether both passes of a call on a GPU have kernels that were tuned for it."""
    sizes = (q.shape[-1], v.shape[-1])
    return (
        is_hopper(q.device)
        and (q.dtype != torch.float32 or torch.is_autocast_enabled("cuda"))
        and all(size % 8 == 0 and size <= LARGEST_HEAD_ON_A_GPU for size in sizes)
        and not dropout
        and all(x is None or x.ndim == 1 for x in others)  # Sinks, and no array of scores.
    )


def _transform_obstacle(*tensors: Tensor | None) -> str | None:
    """The host maps a call in one piece, where foveal would loop. And wrappers hide gradients."""
    kinds = {one.key() for one in _functorch.get_interpreter_stack()}
    if kinds != {_functorch.TransformType.Functionalize}:
        return "the call is under a transform of torch.func"
    inner = (torch.func.debug_unwrap(x) for x in tensors if x is not None)
    return "a gradient is needed under torch.func.functionalize" if needs_gradient(*inner) else None


def obstacle(q: Tensor, k: Tensor, v: Tensor, dropout: float, *others: Tensor | None) -> str | None:
    """Why the host should run a call itself; None if foveal should."""
    if reason := refusal(q, k, v, dropout, *others):
        return reason
    trains = not q.is_cpu and (dropout or needs_gradient(q, k, v, *others)) and not is_exporting()
    if trains and not _trains_at_speed(q, v, dropout, *others):
        return (
            "a gradient or dropout is needed, and foveal's training is tuned only on Hopper, in 16 "
            "bits, with no dropout and no dense mask"
        )
    if reason := _missing(q.device):
        return f"foveal has no kernels for {q.device}: {reason}"
    if not is_compiling() and torch._C._are_functorch_transforms_active():
        return _transform_obstacle(q, k, v, *others)
    return None


def warn_of_hand_back(work: str, reason: str) -> None:
    """All come from this line, so Python shows each message once."""
    warnings.warn(f"{work}: {reason}", HandBackWarning, stacklevel=1)
