"""Fit the planner's costs to this GPU, and write them to a file for FOVEAL_COSTS.

It times every candidate of some random shapes, fits on two of each three, and reports the
planner's regret on the third. The manual's Tuning page has the method.

  foveal tune -o a100.costs --save-timings a100.json
  foveal tune -o a100.costs --timings a100.json
  FOVEAL_COSTS=a100.costs python serve.py
"""

import argparse
import os
import statistics
from collections.abc import Sequence
from pathlib import Path

from foveal import DeviceModel
from foveal._cli import _terminal
from foveal._cli._arguments import SIZE
from foveal._cli._devices import first_gpu, pick_device
from foveal._cli._outputs import output_path, require_apart, write_whole
from foveal.bench import _fit, _suites, _tables
from foveal.bench._explainer import gpu_model
from foveal.bench._stored import Run, read_run, to_json

_DEFAULTS = {"count": 90, "seed": 1000, "replays": 5}
# The rest are the plain SYCL kernels', which are slow to time and have no constants.
_XPU_CANDIDATES = 16
_MEASURING = ("device", "operation", "save_timings", *_DEFAULTS)
_HELD_OUT_EVERY = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=output_path, required=True, metavar="FILE")
    parser.add_argument(
        "--timings", type=Path, nargs="+", metavar="FILE", help="fit to these, and measure nothing"
    )
    add = parser.add_argument_group("measuring").add_argument
    add("--device", help="cuda[:N], hip[:N] or sycl[:N] (default: the first GPU)")
    add("--operation", choices=("attention", "matmul"), help="default: both")
    add("--count", **SIZE, help="shapes of each operation (default: {count})".format(**_DEFAULTS))
    add("--seed", type=int, help="of the shapes (default: {seed})".format(**_DEFAULTS))
    add("--replays", **SIZE, help="turns of each timing (default: {replays})".format(**_DEFAULTS))
    add("--save-timings", type=output_path, metavar="FILE", help="to fit to them again later")


def _measure(args: argparse.Namespace) -> Run:
    count, seed, replays = (
        default if getattr(args, name) is None else getattr(args, name)
        for name, default in _DEFAULTS.items()
    )
    if count < _HELD_OUT_EVERY:
        raise ValueError(f"--count is {count}; expected {_HELD_OUT_EVERY} or more")
    if args.device == "cpu":
        raise ValueError("--device is 'cpu', which has no fitted costs; expected a GPU")
    device = pick_device(args.device or first_gpu() or "cuda")
    from foveal.bench import _run

    operations = [args.operation] if args.operation else ["attention", "matmul"]
    shapes = [shape for name in operations for shape in _suites.drawn(name, count, seed)]
    top = _XPU_CANDIDATES if device.startswith("xpu") else None
    method = _run.Method(device=device, replays=replays, regret=True, top=top)
    found = _run.empty_run(method, seed)
    try:
        _run.measure(shapes, method, found)
    except KeyboardInterrupt:  # Minutes of timing are worth keeping, but not over a whole file.
        if args.save_timings and found.results and not args.save_timings.exists():
            write_whole(args.save_timings, to_json(found).encode())
        raise
    if args.save_timings:
        write_whole(args.save_timings, to_json(found).encode())
    return found


def _stored(args: argparse.Namespace) -> list[Run]:
    if stray := [name for name in _MEASURING if getattr(args, name) is not None]:
        raise ValueError(
            f"--timings measures nothing, so it takes no --{stray[0].replace('_', '-')}"
        )
    runs = []
    for path in args.timings:
        require_apart("--output", args.output, "--timings", path)
        runs.append(stored := read_run(path))
        if not stored.regret or "model" not in stored.setting or stored.setting.get("options"):
            raise ValueError(
                f"{path} is not of all a GPU's candidates; --save-timings writes those"
            )
        if any(stored.setting[name] != runs[0].setting[name] for name in ("device", "regime")):
            raise ValueError(f"{path} is of another device or regime than {args.timings[0]}")
    return runs


def _rows(
    shapes: Sequence[_fit.TimedShape], use: str, devices: dict[str, DeviceModel]
) -> list[dict[str, _tables.Cell]]:
    rows: list[dict[str, _tables.Cell]] = []
    for operation in dict.fromkeys(timed.shape.operation for timed in shapes):
        own = [timed for timed in shapes if timed.shape.operation == operation]
        for costs, device in devices.items():
            choices = [timed.choice(device) for timed in own]
            regrets = [choice.regret for choice in choices]
            worst = own[regrets.index(max(regrets))]
            rows.append(
                {
                    "shapes": f"{len(own)} {operation}, {use}",
                    "costs": costs,
                    "mean": f"{statistics.fmean(regrets):.1%}",
                    "worst": f"{max(regrets):.1%}",
                    "worst shape": worst.shape.name,
                    "chose an untimed plan": str(sum(choice.untimed for choice in choices) or ""),
                }
            )
    return rows


def run(args: argparse.Namespace) -> int:
    require_apart("--output", args.output, "--save-timings", args.save_timings)
    # A tuning starts from the built-in costs, and must work when the last one's file is stale.
    os.environ.pop("FOVEAL_COSTS", None)
    runs = _stored(args) if args.timings else [_measure(args)]
    results = [result for found in runs for result in found.results]
    for result in results:
        for name, reason in result.failures.items():
            _terminal.warn(f"{result.shape.label}: {name} failed: {reason}")

    # A shape that was timed twice must not be both fitted and held out.
    timed = {r.shape: _fit.TimedShape(r) for r in results if r.best_candidate is not None}
    shapes = list(timed.values())
    held_out = shapes[_HELD_OUT_EVERY - 1 :: _HELD_OUT_EVERY]
    if not held_out:
        raise ValueError(f"{len(shapes)} shapes have times; expected {_HELD_OUT_EVERY} or more")
    fitted = [shape for shape in shapes if shape not in held_out]
    built_in = gpu_model(runs[0].setting["model"])
    devices = {"built in": built_in, "tuned": _fit.tuned(fitted, built_in)}

    rows = _rows(fitted, "fitted", devices) + _rows(held_out, "held out", devices)
    write_whole(args.output, devices["tuned"].costs_file().encode())
    console = _terminal.console()
    title = f"{built_in.name}: the planner's regret, its choice's time over the best candidate's"
    console.print(_tables.fitted_table(title, rows, console.width))
    print(f"To use the tuned costs, set FOVEAL_COSTS to {args.output.absolute()}")
    return int(any(result.failures for result in results))
