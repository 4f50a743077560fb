"""Race foveal against the other kernels that torch can reach.

Every entrant is checked against float64 before it is timed. The exit status is 1 if foveal
refuses a shape or gets one wrong. The manual's Benchmarks page has the method.

  foveal bench --suite underfilled decode --json results.json --plot results.png
  foveal bench --shapes my_model.csv --schedules
  foveal bench --regret
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

import foveal
from foveal._cli import _terminal
from foveal._cli._arguments import SIZE, add_plan_arguments, plan_options
from foveal._cli._devices import BACKENDS, add_device_argument, pick_device
from foveal._cli._outputs import output_path, picture_path, require_apart, write_whole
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
    parser.add_argument(
        "--list", action="store_true", help="print the shapes (default: every suite) and stop"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the random suites")
    add_device_argument(parser)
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
    parser.add_argument("--top", **SIZE, help="with --regret, only the first N")
    parser.add_argument(
        "--replays", **SIZE, default=9, help="turns to take a median of (default: 9)"
    )
    parser.add_argument(
        "--json", type=output_path, metavar="FILE", help="also write the results here"
    )
    parser.add_argument("--plot", type=picture_path, metavar="FILE", help="PNG or SVG")
    add_plan_arguments(parser, BACKENDS)


def _check_flags(args: argparse.Namespace, device: str) -> None:
    peers = args.peers or []
    for flag, output in (("--json", args.json), ("--plot", args.plot)):
        require_apart(flag, output, "--shapes", args.shapes)
    require_apart("--plot", args.plot, "--json", args.json)
    if args.top and not args.regret:
        raise ValueError("--top needs --regret")
    if args.regret and peers:
        raise ValueError("--regret races no peers, so it takes no --peers")
    if args.schedules and (args.schedule or args.splits):
        raise ValueError("--schedules times all three, so it takes no --schedule or --splits")
    if len(peers) > 1 and set(peers) & set(_PEER_MODES):
        raise ValueError(f"--peers takes one of {', '.join(_PEER_MODES)}, or peers' names")
    if args.plot and peers == ["none"]:
        raise ValueError("--plot draws speed-ups over peers, so it takes no --peers none")
    if peers == ["recorded"] and device == "cpu":
        raise ValueError("--peers recorded gives an H100's times; on the CPU, use all or none")


def _default_suites(args: argparse.Namespace, device: str) -> Sequence[str]:
    if device == "cpu":
        return _suites.CPU_SUITES
    if args.regret:
        return _suites.RANDOM_SUITES
    return [name for name in _suites.suite_names() if name not in _suites.CPU_SUITES]


def _shapes(args: argparse.Namespace, default_suites: Sequence[str]) -> list[Shape]:
    names = args.suite or (() if args.shapes else default_suites)
    shapes = [shape for name in names for shape in _suites.suite(name, args.seed)]
    if args.shapes:
        shapes += read_shapes(args.shapes.read_bytes(), str(args.shapes), _terminal.warn)
    return shapes


def _list(args: argparse.Namespace) -> int:
    if args.json or args.plot:
        raise ValueError("--list measures nothing, so it takes no --json or --plot")
    for shape in _shapes(args, _suites.suite_names()):
        print(f"{shape.label}: {shape.operation} {shape.settings()}")
    return 0


def _measure_one(args: argparse.Namespace, shape: Shape, device: str) -> _results.Result:
    from foveal.bench import _race

    options = plan_options(args) | {"replays": args.replays}
    peers = None if args.peers in (None, ["all"]) else args.peers
    try:
        if args.regret:
            return _race.race_candidates(shape, device, top=args.top, **options)
        return _race.race(shape, device, peers=peers, schedules=args.schedules, **options)
    except (RuntimeError, MemoryError) as error:  # One shape's memory must not cost the rest.
        return _results.Result(shape, failures={"the race": str(error)})


def _measure(
    args: argparse.Namespace, shapes: Sequence[Shape], device: str
) -> Iterator[_results.Result]:
    from foveal.bench import _race

    errors = Console(stderr=True)
    with Progress(
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.description}", markup=False),
        console=errors,
        transient=True,
        disable=not errors.is_terminal,
        auto_refresh=False,  # A drawing thread would disturb the CPU's times.
    ) as progress:
        task = progress.add_task("compiling", total=len(shapes))
        _race.warm(shapes, device, **plan_options(args))
        for done, shape in enumerate(shapes):
            progress.update(task, completed=done, description=shape.label, refresh=True)
            yield _measure_one(args, shape, device)


def _show(args: argparse.Namespace, results: Sequence[_results.Result], device_name: str) -> None:
    on_h100 = "H100 80GB HBM3" in device_name
    if not args.regret and args.peers != ["none"] and (on_h100 or args.peers == ["recorded"]):
        _results.add_recorded_peers(results)
    console = _terminal.console()
    tables = _tables.regret_tables if args.regret else _tables.race_tables
    for table in tables(results, console.width):
        console.print(table)


def _warn_of_absent_peers(named: Sequence[str], results: Sequence[_results.Result]) -> None:
    met = {name.partition(":")[0] for r in results for name in (*r.peers, *r.skipped_peers)}
    for peer in named:
        if peer in _PEERS and peer not in met:
            _terminal.warn(f"{peer} is not installed, or has no kernel for these shapes here")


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
        "options": plan_options(args),
    }


def run(args: argparse.Namespace) -> int:
    if args.list:
        return _list(args)
    device = pick_device(args.device, args.backend)
    _check_flags(args, device)
    shapes = _shapes(args, _default_suites(args, device))
    if (args.regret or plan_options(args)) and any(isinstance(s, RopeShape) for s in shapes):
        raise ValueError("RoPE has no plans to compare or force; leave it out with --suite")

    setting = _setting(args, device)
    print(f"{setting['device']}, torch {setting['torch']}\n", flush=True)
    results: list[_results.Result] = []
    try:
        results += _measure(args, shapes, device)
    finally:  # After Ctrl-C too.
        _show(args, results, setting["device"])
    _warn_of_absent_peers(args.peers or (), results)

    failed = any(result.failures for result in results)
    if device != "cpu" and not (failed or args.regret or args.suite or args.shapes):
        from foveal.bench._race import host_times

        setting["host_us"] = host = host_times(device)
        print(f"Host time of a call: {host['foveal']:.1f} us; SDPA {host['sdpa']:.1f} us.")
    if args.json:
        document = _results.to_json(results, setting, regret=args.regret)
        write_whole(args.json, f"{json.dumps(document, indent=1)}\n".encode())
    if args.plot:
        from foveal.bench._plot import plot

        plot(results, setting["device"], args.plot, regret=args.regret)
    return int(failed)
