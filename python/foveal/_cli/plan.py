"""Show how the planner would run a shape on a device, which need not be present.

It lists the candidates and their predicted times, says why one won, and draws each worker's time
under the best plan of each schedule. With --config and no --q-len, it lists the plans for a prompt
and for a decoding step in each kind of layer that the model has.

  foveal plan --config config.json --device h200
  foveal plan --batch 2 --heads 8 --q-len 512 --device gfx950
  foveal plan --matmul 1152x4096x8192 --plot plan.png
  foveal plan --shape underfilled/b1-h8-s2304 --tile 128x128
  foveal plan --heads 8 --q-len 4096 --mask-mod examples/masks.py:documents
"""

import argparse
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any

from rich.console import Console
from rich.text import Text

import foveal
from foveal import ArraySpec, Candidate, DeviceModel, Layer, PlanReport
from foveal._cli import _terminal
from foveal._cli._arguments import SIZE, add_plan_arguments, one_dtype_of, plan_options, positive
from foveal._cli._blocks import Blocks, function_named
from foveal._cli._config import add_config_argument, from_config
from foveal._cli._outputs import picture_path, require_apart
from foveal._cli._timeline import Panel, draw_panels, print_panels
from foveal._dtypes import FLOATS, QUANTISED
from foveal._warm import layers_of
from foveal.bench._explainer import explainer
from foveal.bench._results import SCHEDULES
from foveal.bench._shapes import AttentionShape, FunctionShape, MatmulShape
from foveal.bench._suites import suite
from foveal.bench._tables import Cell, fitted_table
from foveal.bench._variants import functions_of

_LISTED = 10
_HEAD_DIM = 128
_MODEL_KEYS = 4096
_MODEL_BATCH = 32


def _matmul_sizes(text: str) -> dict[str, int]:
    sizes = text.lower().split("x")
    if len(sizes) != 3:
        raise argparse.ArgumentTypeError(f"expected MxNxK, such as 128x4096x4096, not {text!r}")
    return dict(zip("mnk", map(positive, sizes), strict=True))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    names = ", ".join(foveal.device_model_names())
    flag: dict[str, Any] = {"action": "store_const", "const": True}
    parser.add_argument(
        "--device", default="h100", help=f"{names}; or cpu, cuda:N, hip:N (default: h100)"
    )
    parser.add_argument("--compute-units", **SIZE, help="in place of the device's")
    parser.add_argument("--all", action="store_true", help=f"list more than {_LISTED} candidates")
    parser.add_argument("--plot", type=picture_path, metavar="FILE", help="PNG or SVG")
    parser.add_argument(
        "--plot-mask", type=picture_path, metavar="FILE", help="the blocks that a mask_mod visits"
    )

    shape = parser.add_argument_group("the shape")
    kind = shape.add_mutually_exclusive_group()
    kind.add_argument("--matmul", type=_matmul_sizes, metavar="MxNxK", help="in place of attention")
    kind.add_argument("--shape", metavar="SUITE/NAME", help="one of `foveal bench --list`")
    add_config_argument(kind)
    shape.add_argument("--layer", **SIZE, help="which of the config's kinds of layer (default: 1)")
    shape.add_argument("--batch", **SIZE, help="default: 1")
    shape.add_argument("--dtype", **one_dtype_of(*FLOATS, "e4m3"), help="default: bf16")
    shape.add_argument("--heads", **SIZE, help="of the queries")
    shape.add_argument("--kv-heads", **SIZE, help="default: --heads")
    shape.add_argument("--q-len", **SIZE, help="queries in each sequence")
    shape.add_argument("--kv-len", **SIZE, help="default: --q-len")
    shape.add_argument("--head-dim", **SIZE, help=f"default: {_HEAD_DIM}")
    shape.add_argument(
        "--causal",
        action=argparse.BooleanOptionalAction,
        help="aligned bottom-right; the default with --config",
    )
    shape.add_argument("--window", **SIZE, help="keys, the query's own included")
    shape.add_argument(
        "--softcap", type=float, metavar="C", help="scores become C * tanh(score / C)"
    )
    shape.add_argument("--bias", **flag, help="an additive mask for each head")
    shape.add_argument("--cached", **flag, help="the lengths are in device memory")
    shape.add_argument("--page-size", **SIZE, help="for a paged cache")
    shape.add_argument("--kv-dtype", **one_dtype_of(*QUANTISED), help="for a quantised cache")
    shape.add_argument("--score-mod", metavar="FILE.py:NAME", help="a function; the file is run")
    shape.add_argument("--mask-mod", metavar="FILE.py:NAME", help="the same; its blocks are drawn")
    add_plan_arguments(parser, ("cpu", "hopper", "cuda", "sycl", "hip"))


def _given(args: argparse.Namespace) -> dict[str, Any]:
    return {
        field.name: value
        for field in fields(AttentionShape)
        if (value := getattr(args, field.name, None)) is not None
    }


def _shape(args: argparse.Namespace) -> AttentionShape | MatmulShape | FunctionShape:
    given = _given(args)
    if not (args.matmul or args.shape):
        if not (args.heads and args.q_len):
            raise ValueError("give a shape: --heads and --q-len, or --config, --matmul or --shape")
        given.setdefault("head_dim", _HEAD_DIM)
        return AttentionShape(**given)
    if stray := sorted(set(given) - ({"batch", "dtype"} if args.matmul else set())):
        other = "--matmul" if args.matmul else "--shape"
        raise ValueError(f"--{stray[0].replace('_', '-')} does not go with {other}")
    if args.matmul:
        return MatmulShape(**args.matmul, **given)
    shapes = suite(args.shape)
    if len(shapes) != 1 or not isinstance(
        shape := shapes[0], AttentionShape | MatmulShape | FunctionShape
    ):
        raise ValueError(f"--shape is {args.shape!r}; expected one attention or matmul SUITE/NAME")
    return shape


def _functions(args: argparse.Namespace) -> dict[str, Any]:
    functions = {}
    for name, flag in (("score_mod", "--score-mod"), ("mask_mod", "--mask-mod")):
        if (text := getattr(args, name)) is None:
            continue
        if args.matmul or args.shape:
            raise ValueError(f"{flag} does not go with {'--matmul' if args.matmul else '--shape'}")
        functions[name] = function_named(flag, text)
    return functions


def _layer_call(
    layer: Layer, given: dict[str, Any]
) -> tuple[AttentionShape, Callable[..., PlanReport]]:
    """Flags override the config."""
    own: dict[str, Any] = {
        "heads": layer.heads,
        "kv_heads": layer.kv_heads,
        "head_dim": layer.head_dim,
        "v_dim": given.get("head_dim", layer.v_dim),
        "dtype": layer.dtype,
        "causal": True,
        "window": layer.window or 0,
        "softcap": float(layer.softcap),  # No plan depends on its value.
    }
    shape = AttentionShape(**own | given)
    by_head = ArraySpec((shape.heads,), "float32")
    arrays = {name: by_head for name in ("alibi", "sinks") if getattr(layer, name)}
    return shape, partial(explainer(shape), **arrays)


def _describe_layer(layer: Layer, shape: AttentionShape) -> str:
    words = [f"{shape.heads} heads of {shape.head_dim}", f"{shape.kv_heads} KV heads", shape.dtype]
    features = {
        f"values of {shape.v_dim}": shape.v_dim != shape.head_dim,
        "causal": shape.causal,
        f"a window of {shape.window}": shape.window,
        "softcap": shape.softcap,
        "ALiBi": layer.alibi,
        "sinks": layer.sinks,
    }
    return ", ".join(words + [name for name, has in features.items() if has])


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


def _print_title(console: Console, title: str, device: DeviceModel) -> None:
    console.print(Text(f"{title} ({device.compute_units} compute units)", "bold"))
    if not device.fitted:
        console.print("The costs are estimates: they were not fitted to times on this device.")


def _show_model(
    layers: dict[int, Layer], args: argparse.Namespace, options: dict[str, Any]
) -> None:
    for flag, given in (
        ("--all", args.all),
        ("--plot", args.plot),
        ("--plot-mask", args.plot_mask),
    ):
        if given:
            raise ValueError(f"{flag} needs --q-len, to name one call")
    keys, batch = args.kv_len or _MODEL_KEYS, args.batch or _MODEL_BATCH
    calls: dict[str, dict[str, Any]] = {
        "prompt": {"batch": 1, "q_len": keys},
        "step": {"batch": batch, "q_len": 1, "kv_len": keys, "cached": True},
    }
    console = _terminal.console()
    tables = []
    for number, layer in layers.items():
        rows = []
        for name, lengths in calls.items():
            shape, explain = _layer_call(layer, _given(args) | lengths)
            report = explain(**options)
            cells = _candidate_row(report.chosen, report.candidates[report.chosen])
            del cells["#"]
            rows.append({"call": Text(name), **cells})
        heading = f"\nLayer {number}: {_describe_layer(layer, shape)}"
        tables.append(fitted_table(heading, rows, console.width))
    title = f"A prompt of {keys} tokens, and a step of {batch} such sequences"
    _print_title(console, f"{title}, on {report.device.name}", report.device)
    console.print(*tables)


def _show_call(
    shape: AttentionShape | MatmulShape,
    explain: Callable[..., PlanReport],
    args: argparse.Namespace,
    options: dict[str, Any],
) -> None:
    if args.plot_mask and "mask_mod" not in options:
        raise ValueError("--plot-mask needs --mask-mod, or a --shape that has one")
    report = explain(**options)
    blocks = None
    if "mask_mod" in options and isinstance(shape, AttentionShape):
        blocks = Blocks(shape, options["mask_mod"])
    panels = [Panel(report)]
    if args.schedule in (None, "auto"):
        panels = [Panel(explain(**options | {"schedule": schedule})) for schedule in SCHEDULES]

    device = report.device
    title = f"{shape.operation} {shape.describe()}, {shape.dtype}, on {device.name}"
    console = _terminal.console()
    _print_title(console, title, device)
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
    if blocks:
        blocks.print(console)
    if blocks and args.plot_mask:
        blocks.draw(f"The blocks of {shape.describe()}", args.plot_mask)


def run(args: argparse.Namespace) -> int:
    options = plan_options(args) | {"device": args.device, "compute_units": args.compute_units}
    require_apart("--plot-mask", args.plot_mask, "--plot", args.plot)
    options |= _functions(args)
    if not args.config:
        if args.layer:
            raise ValueError("--layer needs --config")
        shape = _shape(args)
        if isinstance(shape, FunctionShape):
            options |= functions_of(shape)
            shape = shape.unmasked
        _show_call(shape, explainer(shape), args, options)
        return 0

    require_apart("--plot", args.plot, "--config", args.config)
    layers = dict(enumerate(from_config(args.config, layers_of), start=1))
    if args.layer and args.layer not in layers:
        raise ValueError(f"--layer is {args.layer}; expected {len(layers)} at most")
    if args.q_len:
        _show_call(*_layer_call(layers[args.layer or 1], _given(args)), args, options)
    else:
        _show_model({args.layer: layers[args.layer]} if args.layer else layers, args, options)
    return 0
