"""Picks the device that a subcommand runs on, and moves arrays there. GPU memory is torch's."""

import argparse
import contextlib
import importlib.util
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

import foveal
from foveal._cli._terminal import warn
from foveal._frameworks import dtype_name

BACKENDS = ("cpu", "hopper", "cuda", "hip", "sycl")
_KINDS = "cpu, cuda[:N], hip[:N] or sycl[:N]"


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help=f"{_KINDS} (default: the best present)")


def _as_torch_names(gpu: str) -> str:
    """torch calls an AMD GPU "cuda" too, and once it is loaded so does the engine."""
    if importlib.util.find_spec("torch") is None:
        raise RuntimeError("arrays on a GPU need torch: pip install 'foveal[torch]'")
    is_amd = foveal.device_model(gpu).backend == "hip"
    import torch

    kind, _, number = gpu.partition(":")
    index = int(number or 0)
    if kind == "sycl":
        # torch's devices are Level Zero's GPUs, which SYCL lists first.
        name, usable = "xpu", index < torch.xpu.device_count()
    else:
        name, usable = "cuda", torch.cuda.is_available() and is_amd == bool(torch.version.hip)
    if not usable:
        raise RuntimeError(f"torch {torch.__version__} cannot use {gpu}")
    return f"{name}:{index}"


def first_gpu() -> str | None:
    """Of NVIDIA's or AMD's."""
    for gpu in ("cuda:0", "hip:0"):
        with contextlib.suppress(RuntimeError, ValueError):
            if foveal.device_model(gpu).backend != "auto":
                return gpu
    return None


def _best_device() -> str:
    try:
        return _as_torch_names(gpu) if (gpu := first_gpu()) else "cpu"
    except RuntimeError as error:
        warn(f"using the CPU, since {error}")
        return "cpu"


def pick_device(asked: str | None, backend: str | None = None) -> str:
    """As torch names it."""
    if asked is None:
        if backend in (None, "auto"):
            return _best_device()
        asked = "cuda" if backend == "hopper" else str(backend)
    if not re.fullmatch(r"cpu|(cuda|hip|sycl)(:[0-9]+)?", asked):
        raise ValueError(f"--device is {asked!r}; expected {_KINDS}")
    if asked == "cpu":
        return asked
    foveal.device_model(asked)  # Says what is missing, if it is.
    return _as_torch_names(asked)


def to_device(array: NDArray[Any], device: str) -> Any:
    if device == "cpu":
        return array
    import torch

    # torch reads no array of ml_dtypes, so all cross as integers of their size.
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.to(device).view(getattr(torch, array.dtype.name))


def to_host(array: Any) -> NDArray[Any]:
    if isinstance(array, np.ndarray):
        return array
    import torch

    bits: NDArray[Any] = array.view(getattr(torch, f"int{8 * array.itemsize}")).cpu().numpy()
    return bits.view(dtype_name(array.dtype))


def wait_for(device: str) -> None:
    if device != "cpu":
        import torch

        torch.accelerator.synchronize(device)
