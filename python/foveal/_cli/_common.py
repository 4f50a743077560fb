"""What the subcommands share: the console, argument types and devices."""

import argparse
import importlib.util
import os
import re
import sys
from pathlib import Path

from rich.console import Console

import foveal

_UNWRAPPED_WIDTH = 240


def console() -> Console:
    """Output to a file or a pipe is not wrapped."""
    return Console(highlight=False, width=None if sys.stdout.isatty() else _UNWRAPPED_WIDTH)


def warn(text: str) -> None:
    print(f"foveal: {text}", file=sys.stderr)


def positive(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text) or not 0 < int(text) < 1 << 31:
        raise argparse.ArgumentTypeError(
            f"expected a whole number from 1 to 2^31 - 1, not {text!r}"
        )
    return int(text)


def tile(text: str) -> tuple[int, int]:
    sizes = re.split("[x,]", text.lower())
    if len(sizes) != 2:
        raise argparse.ArgumentTypeError(f"expected ROWSxCOLUMNS, such as 64x128, not {text!r}")
    return positive(sizes[0]), positive(sizes[1])


def output_path(text: str) -> Path:
    """Checked before the work, so that none is lost to a mistyped folder."""
    path = Path(text)
    if path.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is a folder; expected a file's name")
    if not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"the folder {path.parent} does not exist")
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"{text} cannot be written")
    return path


def picture_path(text: str) -> Path:
    if Path(text).suffix.lower() not in (".png", ".svg"):
        raise argparse.ArgumentTypeError(f"expected a name that ends in .png or .svg, not {text!r}")
    if importlib.util.find_spec("matplotlib") is None:
        raise argparse.ArgumentTypeError("needs matplotlib: pip install 'foveal[bench]'")
    return output_path(text)


def add_plan_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("narrowing the planner's choice")
    group.add_argument("--schedule", choices=("auto", "data_parallel", "split_k", "stream_k"))
    group.add_argument("--splits", type=positive, metavar="N", help="with --schedule split_k")
    group.add_argument("--tile", type=tile, metavar="ROWSxCOLUMNS")
    group.add_argument("--backend", choices=("auto", "cpu", "hopper", "cuda", "sycl"))


def plan_options(args: argparse.Namespace) -> dict[str, object]:
    names = ("schedule", "splits", "tile", "backend")
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: the best present)")


def _require_torch_gpu(device: str) -> None:
    """GPU memory comes from torch."""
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
        asked = "cuda" if backend in ("hopper", "cuda") else "cpu"
    if not re.fullmatch(r"cpu|cuda(:[0-9]+)?", asked):
        raise ValueError(f"--device is {asked!r}; expected cpu, cuda or cuda:N")
    if asked != "cpu":
        foveal.device_model(asked)  # Says what is missing, if it is.
        _require_torch_gpu(asked)
    return "cuda:0" if asked == "cuda" else asked
