"""The flags and argument types that several subcommands take."""

import argparse
import re
from collections.abc import Sequence
from typing import Any

from foveal._dtypes import short_name
from foveal.bench._results import SCHEDULES


def positive(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,10}", text) or not 0 < int(text) < 1 << 31:
        raise argparse.ArgumentTypeError(
            f"expected a whole number from 1 to 2^31 - 1, not {text!r}"
        )
    return int(text)


# Keywords of `add_argument`.
SIZE: dict[str, Any] = {"type": positive, "metavar": "N"}


def one_dtype_of(*names: str) -> dict[str, Any]:
    """Keywords of `add_argument`. Other spellings, such as bfloat16 or fp8, are taken too."""
    return {"type": short_name, "choices": names}


def _tile(text: str) -> tuple[int, int]:
    sizes = re.split("[x,]", text.lower())
    if len(sizes) != 2:
        raise argparse.ArgumentTypeError(f"expected ROWSxCOLUMNS, such as 64x128, not {text!r}")
    return positive(sizes[0]), positive(sizes[1])


def add_plan_arguments(parser: argparse.ArgumentParser, backends: Sequence[str]) -> None:
    group = parser.add_argument_group("narrowing the planner's choice")
    group.add_argument("--schedule", choices=("auto", *SCHEDULES), help="how the work is cut")
    group.add_argument("--splits", **SIZE, help="with --schedule split_k")
    group.add_argument("--tile", type=_tile, metavar="ROWSxCOLUMNS", help="such as 64x128")
    group.add_argument("--backend", choices=("auto", *backends), help="whose kernels to use")


def plan_options(args: argparse.Namespace) -> dict[str, Any]:
    names = ("schedule", "splits", "tile", "backend")
    return {name: value for name in names if (value := getattr(args, name)) is not None}
