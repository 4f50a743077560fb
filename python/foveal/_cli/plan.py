"""Show how the planner would run a shape on a device, which need not be present.

It lists the candidates and their predicted times, says why one won, and draws each worker's time
under the best plan of each schedule.

  foveal plan --batch 2 --heads 8 --q-len 512 --device gfx950
  foveal plan --matmul 1152x4096x8192 --plot plan.png
  foveal plan --shape underfilled/b1-h8-s2304 --tile 128x128
"""

import argparse
from dataclasses import fields
from typing import Any

from rich.text import Text

import foveal
from foveal import Candidate
from foveal._cli import _terminal
from foveal._cli._arguments import SIZE, add_plan_arguments, one_dtype_of, plan_options, positive
from foveal._cli._outputs import picture_path
from foveal._cli._timeline import Panel, draw_panels, print_panels
from foveal._dtypes import FLOATS, QUANTISED
from foveal.bench._explainer import explainer
from foveal.bench._results import SCHEDULES
from foveal.bench._shapes import AttentionShape, MatmulShape
from foveal.bench._suites import suite
from foveal.bench._tables import Cell, fitted_table

_LISTED = 10
_HEAD_DIM = 128


def _matmul_sizes(text: str) -> dict[str, int]:
    sizes = text.lower().split("x")
    if len(sizes) != 3:
        raise argparse.ArgumentTypeError(f"expected MxNxK, such as 128x4096x4096, not {text!r}")
    return dict(zip("mnk", map(positive, sizes), strict=True))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = ", ".join(foveal.device_model_names())
    flag: dict[str, Any] = {"action": "store_const", "const": True}
    parser.add_argument("--device", default="h100", help=f"{names}; or cpu, cuda:N (default: h100)")
    parser.add_argument("--compute-units", **SIZE, help="in place of the device's")
    parser.add_argument("--all", action="store_true", help=f"list more than {_LISTED} candidates")
    parser.add_argument("--plot", type=picture_path, metavar="FILE", help="PNG or SVG")

    shape = parser.add_argument_group("the shape")
    kind = shape.add_mutually_exclusive_group()
    kind.add_argument("--matmul", type=_matmul_sizes, metavar="MxNxK", help="in place of attention")
    kind.add_argument("--shape", metavar="SUITE/NAME", help="one of `foveal bench --list`")
    shape.add_argument("--batch", **SIZE, help="default: 1")
    shape.add_argument("--dtype", **one_dtype_of(*FLOATS, "e4m3"), help="default: bf16")
    shape.add_argument("--heads", **SIZE, help="of the queries")
    shape.add_argument("--kv-heads", **SIZE, help="default: --heads")
    shape.add_argument("--q-len", **SIZE, help="queries in each sequence")
    shape.add_argument("--kv-len", **SIZE, help="default: --q-len")
    shape.add_argument("--head-dim", **SIZE, help=f"default: {_HEAD_DIM}")
    shape.add_argument("--causal", **flag, help="aligned bottom-right")
    shape.add_argument("--window", **SIZE, help="keys, the query's own included")
    shape.add_argument(
        "--softcap", type=float, metavar="C", help="scores become C * tanh(score / C)"
    )
    shape.add_argument("--bias", **flag, help="an additive mask for each head")
    shape.add_argument("--cached", **flag, help="the lengths are in device memory")
    shape.add_argument("--page-size", **SIZE, help="for a paged cache")
    shape.add_argument("--kv-dtype", **one_dtype_of(*QUANTISED), help="for a quantised cache")
    add_plan_arguments(parser, ("cpu", "hopper", "cuda", "sycl"))


def _shape(args: argparse.Namespace) -> AttentionShape | MatmulShape:
    given: dict[str, Any] = {
        field.name: value
        for field in fields(AttentionShape)
        if (value := getattr(args, field.name, None)) is not None
    }
    if not (args.matmul or args.shape):
        if not (args.heads and args.q_len):
            raise ValueError("give a shape: --heads and --q-len, or --matmul, or --shape")
        given.setdefault("head_dim", _HEAD_DIM)
        return AttentionShape(**given)
    if stray := sorted(set(given) - ({"batch", "dtype"} if args.matmul else set())):
        other = "--matmul" if args.matmul else "--shape"
        raise ValueError(f"--{stray[0].replace('_', '-')} does not go with {other}")
    if args.matmul:
        return MatmulShape(**args.matmul, **given)
    shapes = suite(args.shape)
    if len(shapes) != 1 or not isinstance(shape := shapes[0], AttentionShape | MatmulShape):
        raise ValueError(f"--shape is {args.shape!r}; expected one attention or matmul SUITE/NAME")
    return shape


def _candidate_row(index: int, c: Candidate) -> dict[str, Cell]:
    cut = {"split_k": f" in {c.splits}", "stream_k": f" on {c.shared_tiles}"}
    cells = {
        "#": index,
        "us": f"{c.predicted_us:.1f}",
        "kernel": c.kernel,
        "tile": f"{c.tile[0]}x{c.tile[1]}",
        "stages": c.stages or "",
        "tiles": c.tiles,
        "schedule": c.schedule + cut.get(c.schedule, ""),
        "workers": c.workers,
        "variant": c.variant,
    }
    return {name: Text(str(cell), "" if index else "bold green") for name, cell in cells.items()}


def run(args: argparse.Namespace) -> int:
    shape = _shape(args)
    explain = explainer(shape)
    options = plan_options(args) | {
        "device": args.device,
        "compute_units": args.compute_units,
    }
    report = explain(**options)
    panels = [Panel(report)]
    if args.schedule in (None, "auto"):
        panels = [Panel(explain(**options | {"schedule": schedule})) for schedule in SCHEDULES]

    device = report.device
    title = f"{shape.operation} {shape.describe()}, {shape.dtype}, on {device.name}"
    console = _terminal.console()
    console.print(Text(f"{title} ({device.compute_units} compute units)", "bold"))
    if not device.fitted:
        console.print("The costs are estimates: they were not fitted to times on this device.")
    rows = [_candidate_row(*item) for item in enumerate(report.candidates)]
    listed = rows if args.all else rows[:_LISTED]
    heading = f"\nThe fastest {len(listed)} of {len(rows)} candidates, by prediction"
    console.print(fitted_table(heading, listed, console.width), Text(report.reason))
    for argument in report.copies:
        console.print(f"The layout of {argument} forces a copy.")
    console.print(f"Workspace: {report.workspace_bytes:,} bytes.\n")
    print_panels(console, panels)
    if args.plot:
        draw_panels(panels, title, args.plot)
    return 0
