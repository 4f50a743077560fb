"""Checks and times foveal, against its peers or against the planner's other candidates."""

import contextlib
import os
import statistics
import time
import warnings
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields
from typing import Any

import torch

import foveal
from foveal import _core
from foveal.bench._attention import AttentionCase
from foveal.bench._case import Case, Entrant
from foveal.bench._matmul import MatmulCase
from foveal.bench._results import SCHEDULES, CandidateTiming, Result, Timing
from foveal.bench._rope import RopeCase
from foveal.bench._shapes import AttentionShape, MatmulShape, Shape
from foveal.bench._timing import REPLAYS, Inputs, time_calls

# A peer may round more often than foveal promises to, and still be right.
_PEER_LENIENCY = 4
_HOST_CALLS = 500
_REFUSALS = (ValueError, TypeError, RuntimeError, MemoryError)


def make_case(shape: Shape, device: str = "cuda") -> Case:
    if isinstance(shape, AttentionShape):
        return AttentionCase(shape, torch.device(device))
    if isinstance(shape, MatmulShape):
        return MatmulCase(shape, torch.device(device))
    return RopeCase(shape, torch.device(device))


def limit_us(shape: Shape, device: str) -> float | None:
    """The data sheet's bound: the longer of the operations and the bytes, and one launch.

    On the CPU, it is the operations at the float32 peak, measured now.
    """
    if device == "cpu":
        has_peak = shape.dtype == "f32" and shape.flops > 0
        return shape.flops / (1e3 * _core.cpu_peak_gflops()) if has_peak else None
    model = foveal.device_model(device)
    tflops = {"f32": model.vector_tflops, "e4m3": 2 * model.matrix_tflops}
    compute_us = shape.flops / (1e6 * tflops.get(shape.dtype, model.matrix_tflops))
    return float(max(compute_us, shape.bytes / (1e3 * model.memory_gbps)) + model.launch_us)


def _timing_of(candidate: Any) -> CandidateTiming:
    names = [field.name for field in fields(CandidateTiming) if field.name != "us"]
    return CandidateTiming(**{name: getattr(candidate, name) for name in names})


def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(len(os.sched_getaffinity(0)))


def warm(shapes: Sequence[Shape], device: str = "cuda", **options: Any) -> None:
    """Compiles foveal's kernels for the shapes side by side. A race reports what fails here."""

    def plan(shape: Shape) -> None:
        with contextlib.suppress(*_REFUSALS):
            make_case(shape, device).plan(**options)

    if device != "cpu":
        with _threads() as threads:
            list(threads.map(plan, shapes))


class _Field:
    """The entrants that gave the right answer."""

    def __init__(self, case: Case) -> None:
        self._case = case
        self.entrants: dict[str, Callable[[Inputs], object]] = {}
        self.errors: dict[str, float] = {}

    def enter(self, name: str, entrant: Entrant, leniency: float = 1) -> None:
        error, tolerance = self._case.error(entrant), leniency * self._case.tolerance
        if error > tolerance:
            raise RuntimeError(f"its error against float64 is {error:.1e}, above {tolerance:.0e}")
        self.entrants[name], self.errors[name] = entrant, error

    def enter_ours(self, name: str, entrant: Entrant, result: Result) -> None:
        try:
            self.enter(name, entrant)
        except _REFUSALS as error:
            result.failures[name] = str(error)

    def enter_peer(self, name: str, set_up: Callable[[], Entrant], result: Result) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                self.enter(name, set_up(), _PEER_LENIENCY)
        except Exception as error:  # A peer may refuse a shape in any way.
            result.skipped_peers[name] = str(error).strip().partition("\n")[0]


def race(
    shape: Shape,
    device: str = "cuda",
    *,
    peers: Collection[str] | None = None,
    schedules: bool = False,
    replays: int = REPLAYS,
    **options: Any,
) -> Result:
    """Races the named peers, or all. `options` go to the planner."""
    case = make_case(shape, device)
    result = Result(shape, limit_us(shape, device))
    field = _Field(case)
    field.enter_ours("foveal", case.ours(**options), result)
    if not result.failures and (plan := case.plan(**options)) is not None:
        result.candidates = [_timing_of(plan.report.candidates[plan.report.chosen])]
        for schedule in SCHEDULES if schedules else ():
            field.enter_ours(schedule, case.ours(**options | {"schedule": schedule}), result)
    racing = {
        name: set_up
        for name, set_up in case.peers().items()
        if peers is None or name.partition(":")[0] in peers
    }
    for name, set_up in racing.items():
        field.enter_peer(name, set_up, result)

    entrants = field.entrants | case.yardsticks()
    limits: list[float] = []
    if device == "cpu" and result.limit_us is not None:
        # A shared host's speed drifts by a third within seconds, so the peak takes turns too.
        entrants["limit"] = lambda _: limits.append(limit_us(shape, device) or 0)
    times = time_calls(entrants, case.sets, replays)
    if limits:
        del times["limit"]
        result.limit_us = statistics.median(limits)
    for name, us in sorted(times.items(), key=lambda item: item[1]):
        if name == "foveal":
            result.ours = Timing(us, field.errors[name])
        elif name in SCHEDULES:
            result.schedules[name] = us
        elif name in racing:
            result.peers.setdefault(name.partition(":")[0], Timing(us, field.errors[name]))
        else:
            result.yardsticks[name] = us
    for chosen in result.candidates:
        chosen.us = times["foveal"]
    return result


def race_candidates(
    shape: Shape,
    device: str = "cuda",
    *,
    top: int | None = None,
    replays: int = REPLAYS,
    **options: Any,
) -> Result:
    """Times every candidate, or the `top` that are predicted to be fastest."""
    case = make_case(shape, device)
    result = Result(shape, limit_us(shape, device))
    try:
        plan = case.plan(**options)
    except _REFUSALS as error:
        result.failures["foveal"] = str(error)
        return result
    if plan is None:
        return result
    result.candidates = [_timing_of(c) for c in plan.report.candidates[:top]]

    # Candidates of one build wait for the same compilation, so each build gets an early turn.
    builds = [(c.kernel, c.variant, c.tile, c.stages) for c in result.candidates]
    order = sorted(range(len(builds)), key=lambda index: builds[:index].count(builds[index]))
    with _threads() as threads:
        plans = {index: threads.submit(case.plan, candidate=index, **options) for index in order}

    field = _Field(case)
    names = [f"candidate {i} ({c.describe()})" for i, c in enumerate(result.candidates)]
    for index, name in enumerate(names):
        if (failure := plans[index].exception()) is not None:
            result.failures[name] = str(failure)
        else:
            field.enter_ours(name, case.planned(plans[index].result()), result)
    times = time_calls(field.entrants, case.sets, replays)
    for name, candidate in zip(names, result.candidates, strict=True):
        candidate.us = times.get(name)
    if names[0] in times:
        result.ours = Timing(times[names[0]], field.errors[names[0]])
    return result


def host_times(device: str = "cuda") -> dict[str, float]:
    """The microseconds that the host spends in one cached call: the least of a few bursts."""
    q = torch.randn(1, 64, 64, 64, dtype=torch.bfloat16, device=device)

    def burst(call: Callable[..., object]) -> float:
        torch.cuda.synchronize(device)
        begin = time.perf_counter()
        for _ in range(_HOST_CALLS):
            call(q, q, q)
        return 1e6 * (time.perf_counter() - begin) / _HOST_CALLS

    calls: dict[str, Callable[..., object]] = {
        "foveal": foveal.attention,
        "sdpa": torch.nn.functional.scaled_dot_product_attention,
    }
    return {name: min(burst(call) for _ in range(5)) for name, call in calls.items()}
