"""Race foveal against the other kernels that torch can reach.

Every entrant is checked against float64 before it is timed. The exit status is 1 if foveal
refuses a shape or gets one wrong. docs/benchmarks.md has the method.

  foveal bench --suite underfilled decode --json results.json --plot results.png
  foveal bench --shapes my_model.csv --schedules
  foveal bench --regret
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn

import foveal
from foveal._cli import _common
from foveal.bench import _results, _suites, _tables
from foveal.bench._shapes import RopeShape, Shape
from foveal.bench._spreadsheet import read_shapes

_PEERS = ("cudnn", "flash2", "flash3", "flex", "cublas", "compiled", "sdpa", "torch")
_PEER_MODES = ("all", "recorded", "none")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--suite",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="suites, or single shapes as SUITE/NAME (default: all that suit the device)",
    )
    parser.add_argument("--shapes", type=Path, metavar="FILE.csv", help="your own shapes")
    parser.add_argument("--list", action="store_true", help="print the shapes and stop")
    parser.add_argument("--seed", type=int, default=0, help="of the random suites")
    _common.add_device_argument(parser)
    parser.add_argument(
        "--peers",
        nargs="+",
        choices=_PEER_MODES + _PEERS,
        metavar="PEER",
        help=f"all (default), recorded (race none; use an H100's times), none, or some of "
        f"{', '.join(_PEERS)}",
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--schedules", action="store_true", help="also time each schedule, forced")
    mode.add_argument(
        "--regret",
        action="store_true",
        help="time every candidate of the planner, not the peers (default suites: the random ones)",
    )
    parser.add_argument(
        "--top", type=_common.positive, metavar="N", help="with --regret, only the first N"
    )
    parser.add_argument("--replays", type=_common.positive, default=9, metavar="N")
    parser.add_argument("--json", type=_common.output_path, metavar="FILE")
    parser.add_argument("--plot", type=_common.picture_path, metavar="FILE", help="PNG or SVG")
    _common.add_plan_arguments(parser)


def _check_flags(args: argparse.Namespace, device: str) -> None:
    peers = args.peers or []
    if args.top and not args.regret:
        raise ValueError("--top needs --regret")
    if args.regret and peers:
        raise ValueError("--regret races no peers, so it takes no --peers")
    if args.schedules and (args.schedule or args.splits):
        raise ValueError("--schedules times all three, so it takes no --schedule or --splits")
    if len(peers) > 1 and set(peers) & set(_PEER_MODES):
        raise ValueError(f"--peers takes one of {', '.join(_PEER_MODES)}, or peers' names")
    if peers == ["recorded"] and device == "cpu":
        raise ValueError("--peers recorded gives an H100's times; on the CPU, use all or none")


def _shapes(args: argparse.Namespace, device: str) -> list[Shape]:
    names = args.suite or []
    if not names and not args.shapes:
        if device == "cpu":
            names = _suites.CPU_SUITES
        elif args.regret:
            names = _suites.RANDOM_SUITES
        else:
            names = [name for name in _suites.suite_names() if name not in _suites.CPU_SUITES]
    shapes = [shape for name in names for shape in _suites.suite(name, args.seed)]
    if args.shapes:
        shapes += read_shapes(args.shapes.read_bytes(), str(args.shapes), _common.warn)
    if (args.regret or _common.plan_options(args)) and any(
        isinstance(shape, RopeShape) for shape in shapes
    ):
        raise ValueError("RoPE has no plans to compare or force; leave it out with --suite")
    return shapes


def _measure(
    args: argparse.Namespace, shapes: Sequence[Shape], device: str
) -> list[_results.Result]:
    from foveal.bench import _race

    options: dict[str, Any] = _common.plan_options(args)
    peers = None if args.peers in (None, ["all"]) else args.peers
    errors = Console(stderr=True)
    columns = (*Progress.get_default_columns()[1:2], MofNCompleteColumn())
    label = TextColumn("{task.description}", markup=False)
    results = []
    with Progress(
        *columns,
        label,
        console=errors,
        transient=True,
        disable=not errors.is_terminal,
        auto_refresh=False,  # A drawing thread would disturb the CPU's times.
    ) as progress:
        task = progress.add_task("compiling", total=len(shapes))
        _race.warm(shapes, device, **options)
        for done, shape in enumerate(shapes):
            progress.update(
                task, completed=done, description=f"{shape.suite}/{shape.name}", refresh=True
            )
            try:
                if args.regret:
                    result = _race.race_candidates(
                        shape, device, top=args.top, replays=args.replays, **options
                    )
                else:
                    result = _race.race(
                        shape,
                        device,
                        peers=peers,
                        schedules=args.schedules,
                        replays=args.replays,
                        **options,
                    )
            except (
                RuntimeError,
                MemoryError,
            ) as error:  # One shape's memory must not cost the rest.
                result = _results.Result(shape, failures={"the race": str(error)})
            results.append(result)
    return results


def _setting(args: argparse.Namespace, device: str) -> dict[str, Any]:
    import torch

    model = foveal.device_model(device)
    setting: dict[str, Any] = {
        "device": model.name,
        "foveal": foveal.__version__,
        "torch": torch.__version__,
    }
    if device == "cpu":
        setting["threads"] = torch.get_num_threads()
    else:
        setting["cudnn"] = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
    return setting | {
        "replays": args.replays,
        "seed": args.seed,
        "options": _common.plan_options(args),
    }


def run(args: argparse.Namespace) -> int:
    device = _common.pick_device(args.device, args.backend)
    _check_flags(args, device)
    shapes = _shapes(args, device)
    if args.list:
        for shape in shapes:
            print(f"{shape.suite}/{shape.name}: {shape}")
        return 0

    setting = _setting(args, device)
    console = _common.console()
    console.print(f"{setting['device']}, torch {setting['torch']}\n", markup=False)
    results = _measure(args, shapes, device)
    on_h100 = "H100 80GB HBM3" in setting["device"]
    if not args.regret and args.peers != ["none"] and (on_h100 or args.peers == ["recorded"]):
        _results.add_recorded_peers(results)
    tables = _tables.regret_tables if args.regret else _tables.race_tables
    for table in tables(results, console.width):
        console.print(table)

    failed = any(result.failures for result in results)
    if device != "cpu" and not (failed or args.regret or args.suite or args.shapes):
        from foveal.bench._race import host_times

        setting["host_us"] = host = host_times(device)
        console.print(f"Host time of a call: {host['foveal']:.1f} us; SDPA {host['sdpa']:.1f} us.")
    if args.json:
        document = _results.to_json(results, setting, regret=args.regret)
        args.json.write_text(json.dumps(document, indent=1) + "\n")
    if args.plot:
        from foveal.bench._plot import plot

        plot(results, setting["device"], args.plot, regret=args.regret)
    return int(failed)
