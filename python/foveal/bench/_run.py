"""Races a list of shapes by one method, and notes the setting."""

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

import foveal
from foveal.bench import _lanes, _race
from foveal.bench._explainer import Planned, explainer, model_figures
from foveal.bench._results import SCHEDULES, Result, chosen_first
from foveal.bench._shapes import Shape
from foveal.bench._stored import Run


@dataclass(frozen=True, kw_only=True)
class Method:
    device: str
    regime: str = "apart"
    replays: int
    peers: Collection[str] | None = None  # None for all.
    schedules: bool = False
    regret: bool = False  # Whether the planner's candidates race, and no peers.
    top: int | None = None
    options: dict[str, Any] = field(default_factory=dict)  # The planner's.


def empty_run(method: Method, seed: int) -> Run:
    model = foveal.device_model(method.device)
    setting: dict[str, Any] = {
        "device": model.name,
        "foveal": foveal.__version__,
        "torch": torch.__version__,
    }
    if method.device == "cpu":
        setting |= {"threads": torch.get_num_threads(), "regime": None}
    elif method.device.startswith("xpu"):
        setting |= {"model": model_figures(model), "regime": None}
    else:
        setting["cudnn"] = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
        setting |= {"model": model_figures(model), "regime": method.regime}
    setting |= {"replays": method.replays, "seed": seed, "options": method.options}
    return Run(setting, [], method.regret)


def _plans_to_compile(method: Method, shape: Shape) -> list[dict[str, Any]]:
    options = method.options
    if method.regret and isinstance(shape, Planned):
        try:
            report = explainer(shape)(device=method.device, **options)
        except _race.REFUSALS:
            return []
        return [options | {"candidate": i} for i in chosen_first(report)[: method.top]]
    return [options, *(options | {"schedule": name} for name in SCHEDULES if method.schedules)]


def _races(shapes: Sequence[Shape], m: Method) -> Iterator[Result]:
    common = {"device": m.device, "regime": m.regime, "replays": m.replays, **m.options}
    peers = () if m.regret else m.peers
    race = (
        functools.partial(_race.race_candidates, top=m.top, **common)
        if m.regret
        else functools.partial(_race.race, peers=peers, schedules=m.schedules, **common)
    )
    if m.device == "cpu":
        for shape in shapes:
            try:
                yield race(shape)
            except (RuntimeError, MemoryError) as error:  # One shape must not cost the rest.
                yield Result(shape, failures={"the race": str(error)})
    elif shapes:
        yield from _lanes.race_in_lanes(
            shapes,
            race,
            functools.partial(_race.rehearse, device=m.device, peers=peers),
            _lanes.lane_count(m.device) if peers is None or peers else 1,
            lambda: _race.compile_ours(shapes, m.device, lambda s: _plans_to_compile(m, s)),
        )


def measure(shapes: Sequence[Shape], method: Method, run: Run) -> None:
    """Adds each result to `run` as it comes, so that an interrupted run keeps them."""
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
        for result in _races(shapes, method):
            run.results.append(result)
            progress.update(task, advance=1, description=result.shape.label, refresh=True)
