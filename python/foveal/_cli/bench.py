"""Race foveal against other libraries' kernels.

Every entrant is checked against float64 before it is timed. The exit status is 1 if foveal
refuses a shape or gets one wrong. The manual's Benchmarks page has the method.

  foveal bench --get-peers
  foveal bench --suite underfilled decode --json results.json --plot results.png
  foveal bench --shapes my_model.csv --schedules
  foveal bench --compare before.json after.json
"""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.console import Console, RenderableType
from rich.table import Table

from foveal._cli import _terminal
from foveal._cli._arguments import SIZE, add_plan_arguments, plan_options
from foveal._cli._devices import BACKENDS, add_device_argument, pick_device
from foveal._cli._outputs import output_path, picture_path, require_apart, write_whole
from foveal.bench import _peer_wheels, _suites, _tables
from foveal.bench._explainer import Planned
from foveal.bench._results import REGIMES, Result
from foveal.bench._shape_files import read_shapes
from foveal.bench._shapes import Shape
from foveal.bench._stored import Run, read_run, to_json

_PEERS = (
    *("cudnn", "flash2", "flash3", "flashinfer", "flashmla", "flex"),
    *("cutlass", "deepgemm", "machete", "marlin"),
    *("cublas", "compiled", "sdpa", "torch", "onnxruntime", "openvino", "builtin"),
)
_PEER_MODES = ("all", "none")
# What measures nothing, and the flags that each of those takes.
_ERRANDS = {
    "list": ("suite", "shapes", "seed"),
    "get_peers": (),
    "show": ("plot", "markdown"),
    "compare": ("markdown",),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--suite",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="suites, or single shapes as SUITE/NAME (default: all that suit the device)",
    )
    parser.add_argument("--shapes", type=Path, metavar="FILE.csv", help="your own shapes")
    parser.add_argument("--seed", type=int, default=0, help="of the random suites")
    add_device_argument(parser)
    parser.add_argument(
        "--peers",
        nargs="+",
        choices=_PEER_MODES + _PEERS,
        metavar="PEER",
        help=f"all (default), none, or some of {', '.join(_PEERS)}",
    )
    parser.add_argument("--regime", choices=REGIMES, help="how a GPU is timed (default: apart)")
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
    parser.add_argument("--markdown", action="store_true", help="print the tables as Markdown")
    add_plan_arguments(parser, BACKENDS)

    errand = parser.add_argument_group("in place of measuring").add_argument
    errand("--list", action="store_true", help="print the shapes (default: every suite)")
    errand("--get-peers", action="store_true", help="download the peers that torch lacks")
    errand("--show", type=Path, metavar="FILE", help="print what --json stored")
    errand("--compare", type=Path, nargs=2, metavar=("BEFORE", "AFTER"), help="two such files")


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
    if not device.startswith("cuda") and args.regime:
        raise ValueError("--regime is for a GPU of NVIDIA's or AMD's")
    if device == "cpu" and _suites.HOST in (args.suite or ()):
        raise ValueError(f"the suite {_suites.HOST} is for a GPU")


def _default_suites(args: argparse.Namespace, device: str) -> Sequence[str]:
    if device == "cpu":
        return [name for name in _suites.CPU_SUITES if not (args.regret and "backward" in name)]
    if args.regret:
        return _suites.RANDOM_SUITES
    left_out = "cpu-" if device.startswith("cuda") else ("cpu-", "weight", "backward", "function")
    return [name for name in _suites.suite_names() if not name.startswith(left_out)]


def _suite_names(args: argparse.Namespace, default: Sequence[str]) -> Sequence[str]:
    return args.suite or (() if args.shapes else default)


def _shapes(args: argparse.Namespace, suites: Sequence[str]) -> list[Shape]:
    shapes = [shape for name in suites for shape in _suites.suite(name, args.seed)]
    if args.shapes:
        shapes += read_shapes(args.shapes.read_bytes(), str(args.shapes))
    return shapes


def _print(args: argparse.Namespace, console: Console, parts: Iterable[RenderableType]) -> None:
    for part in parts:
        if args.markdown and isinstance(part, Table):
            print(_tables.as_markdown(part))
        else:
            console.print(part)


def _plot(args: argparse.Namespace, found: Run) -> None:
    if args.plot:
        from foveal.bench._plot import plot

        plot(found.results, _tables.title(found), args.plot, regret=found.regret)


def _run_errand(args: argparse.Namespace, errand: str) -> None:
    parser = argparse.ArgumentParser()
    add_arguments(parser)
    for name, default in vars(parser.parse_args([])).items():
        if getattr(args, name) != default and name not in (errand, *_ERRANDS[errand]):
            message = f"--{errand} measures nothing, so it takes no --{name}"
            raise ValueError(message.replace("_", "-"))
    console = _terminal.console()
    if args.list:
        for shape in _shapes(args, _suite_names(args, _suites.suite_names())):
            print(f"{shape.label}: {shape.operation} {shape.settings()}")
    elif args.get_peers:
        _peer_wheels.fetch()
        print(f"The peers are in {_peer_wheels.folder()}.")
    elif args.show:
        require_apart("--plot", args.plot, "--show", args.show)
        stored = read_run(args.show)
        print(f"{_tables.title(stored)}\n")
        _print(args, console, _tables.run_tables(stored, console.width))
        _plot(args, stored)
    else:
        before, after = map(read_run, args.compare)
        _print(args, console, _tables.comparison_tables(before, after, console.width))


def _warn_of_absent_peers(named: Sequence[str], results: Sequence[Result]) -> None:
    met = {name.partition(":")[0] for r in results for name in (*r.peers, *r.skipped_peers)}
    for peer in named:
        if peer in _PEERS and peer not in met:
            _terminal.warn(f"{peer} has no kernel for these shapes here")


def run(args: argparse.Namespace) -> int:
    if errand := next((name for name in _ERRANDS if getattr(args, name)), None):
        _run_errand(args, errand)
        return 0
    device = pick_device(args.device, args.backend)
    _check_flags(args, device)
    suites = _suite_names(args, _default_suites(args, device))
    shapes = _shapes(args, suites)
    unplanned = [shape for shape in shapes if not isinstance(shape, Planned)]
    if unplanned and (args.regret or plan_options(args)):
        raise ValueError(f"{unplanned[0].label} has no plan to compare or force; use --suite")

    from foveal.bench import _race, _run

    method = _run.Method(
        device=device,
        regime=args.regime or REGIMES[0],
        replays=args.replays,
        peers=None if args.peers in (None, ["all"]) else set(args.peers) - {"none"},
        schedules=args.schedules,
        regret=args.regret,
        top=args.top,
        options=plan_options(args),
    )
    found, console = _run.empty_run(method, args.seed), _terminal.console()
    print(f"{_tables.title(found)}\n", flush=True)
    try:
        if _suites.HOST in suites:
            found.setting["host_us"] = _race.host_times(device)
        _run.measure(shapes, method, found)
    finally:  # After Ctrl-C too.
        _print(args, console, _tables.run_tables(found, console.width))
    _warn_of_absent_peers(args.peers or (), found.results)
    if args.json:
        write_whole(args.json, to_json(found).encode())
    _plot(args, found)
    return int(any(result.failures for result in found.results))
