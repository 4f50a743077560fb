"""Picks the device that a subcommand runs on, and moves arrays there. GPU memory is torch's."""

import argparse
import importlib.util
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

import foveal
from foveal._cli._terminal import warn
from foveal._frameworks import dtype_name

BACKENDS = ("cpu", "hopper", "cuda")


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: the best present)")


def _require_torch_gpu(device: str) -> None:
    if importlib.util.find_spec("torch") is None:
        raise RuntimeError("arrays on a GPU need torch: pip install 'foveal[torch]'")
    import torch

    if not torch.cuda.is_available():
        raise RuntimeError(f"torch {torch.__version__} cannot use {device}")


def _best_device() -> str:
    try:
        foveal.device_model("cuda:0")
    except (RuntimeError, ValueError):
        return "cpu"
    try:
        _require_torch_gpu("cuda:0")
    except RuntimeError as error:
        warn(f"using the CPU, since {error}")
        return "cpu"
    return "cuda:0"


def pick_device(asked: str | None, backend: str | None = None) -> str:
    if asked is None:
        if backend in (None, "auto"):
            return _best_device()
        asked = "cpu" if backend == "cpu" else "cuda"
    if not re.fullmatch(r"cpu|cuda(:[0-9]+)?", asked):
        raise ValueError(f"--device is {asked!r}; expected cpu, cuda or cuda:N")
    if asked != "cpu":
        foveal.device_model(asked)  # Says what is missing, if it is.
        _require_torch_gpu(asked)
    return "cuda:0" if asked == "cuda" else asked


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

        torch.cuda.synchronize(device)
