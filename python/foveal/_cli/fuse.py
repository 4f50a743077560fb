"""Fuse the attention in an ONNX model.

Prints a line for each attention block: what was folded into it, or why it was left. The input is
never changed, and the output appears whole or not at all.
"""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path

from foveal._cli._outputs import file_path, require_apart


def _size(text: str) -> tuple[str, int]:
    name, _, number = text.rpartition("=")
    if not name or not number.isdecimal():
        raise argparse.ArgumentTypeError(f"expected NAME=LENGTH, but got {text!r}")
    return name, int(number)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="IN.onnx")
    parser.add_argument("-o", "--output", type=file_path, required=True, metavar="OUT.onnx")
    parser.add_argument(
        "--target",
        choices=["onnx", "foveal"],
        default="onnx",
        help="the standard Attention operator (the default), or foveal's for ONNX Runtime",
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="run both models in ONNX Runtime, and write nothing if their outputs differ",
    )
    parser.add_argument(
        "--inputs", type=Path, metavar="FILE.npz", help="inputs for --check; the rest are random"
    )
    parser.add_argument(
        "--size",
        type=_size,
        action="append",
        default=[],
        metavar="NAME=LENGTH",
        help="the length of a named axis of the random inputs; may be repeated",
    )


def _comparison(args: argparse.Namespace) -> Callable[[Path], str]:
    from foveal.onnx import _check, _files

    given = _check.read_inputs(args.inputs) if args.inputs else {}
    inputs = _check.complete_inputs(_files.load(args.model).graph, given, dict(args.size))
    return functools.partial(_check.compare, args.model, inputs=inputs)


def run(args: argparse.Namespace) -> int:
    from foveal.onnx import _files

    if (args.inputs or args.size) and not args.check:
        raise ValueError("--inputs and --size need --check")
    require_apart("--output", args.output, "--inputs", args.inputs)
    compare = _comparison(args) if args.check else None
    lines: list[str] = []

    def approve(draft: Path) -> None:
        print("\n".join(lines) or "found no attention", flush=True)
        if compare:
            print(compare(draft))

    unused = _files.fuse_file(args.model, args.output, args.target, lines.append, approve)
    fused = sum(line.startswith("fused") for line in lines)
    print(f"wrote {args.output}: {fused} fused, {len(lines) - fused} left")
    for path in sorted(unused):
        print(f"kept {path}, the weights of the earlier output; delete it if no copy needs it")
    return 0
