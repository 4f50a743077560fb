"""What the subcommands share: the console, argument types and devices."""

import argparse
import importlib.util
import os
import re
import sys
from pathlib import Path

from rich.console import Console

from foveal import _core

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


def _gpu_obstacle(index: int) -> str | None:
    """GPU memory comes from torch, so a GPU needs it too."""
    cuda = next(status for status in _core.backend_status() if status["backend"] == "cuda")
    if not cuda["devices"]:
        return str(cuda["missing"])
    if importlib.util.find_spec("torch") is None:
        return "this command needs torch to hold arrays on a GPU: pip install 'foveal[torch]'"
    import torch

    count = torch.cuda.device_count()
    return None if index < count else f"torch sees {count} CUDA devices"


def pick_device(asked: str | None, backend: object = None) -> str:
    if asked is None and backend in ("cpu", "hopper", "cuda"):
        asked = "cpu" if backend == "cpu" else "cuda"
    if asked == "cpu":
        return "cpu"
    if asked is None:
        if not any(s["devices"] for s in _core.backend_status() if s["backend"] == "cuda"):
            return "cpu"
        if obstacle := _gpu_obstacle(0):
            warn(f"using the CPU: {obstacle}")
        return "cpu" if obstacle else "cuda:0"
    match = re.fullmatch(r"cuda(?::([0-9]+))?", asked)
    if match is None:
        raise ValueError(f"--device is {asked!r}; expected cpu, cuda or cuda:N")
    index = int(match[1] or 0)
    if obstacle := _gpu_obstacle(index):
        raise RuntimeError(f"cannot use {asked}: {obstacle}")
    return f"cuda:{index}"
