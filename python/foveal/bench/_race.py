"""Checks and times foveal, against its peers or against the planner's other candidates."""

import contextlib
import os
import random
import statistics
import time
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import torch

import foveal
from foveal import _core
from foveal.bench._attention import AttentionCase
from foveal.bench._backward import BackwardCase
from foveal.bench._case import Case, Entrant, Peers
from foveal.bench._function import FunctionCase
from foveal.bench._layer import LayerCase
from foveal.bench._matmul import MatmulCase
from foveal.bench._results import SCHEDULES, CandidateTiming, Result, Timing, chosen_first
from foveal.bench._rope import RopeCase
from foveal.bench._shapes import (
    AttentionShape,
    BackwardShape,
    FunctionShape,
    LayerShape,
    MatmulShape,
    Shape,
    WeightShape,
)
from foveal.bench._timing import REPLAYS, Call, Inputs, time_calls
from foveal.bench._weights import WeightCase

OURS = "foveal"
_HOST_SHAPE = AttentionShape(heads=64, q_len=64, head_dim=64)
_HOST_CALLS = 500
_HOST_BURSTS = 30
REFUSALS = (ValueError, TypeError, RuntimeError, MemoryError)


def make_case(shape: Shape, device: str = "cuda") -> Case:
    if isinstance(shape, AttentionShape):
        return AttentionCase(shape, torch.device(device))
    if isinstance(shape, MatmulShape):
        return MatmulCase(shape, torch.device(device))
    if isinstance(shape, WeightShape):
        return WeightCase(shape, torch.device(device))
    if isinstance(shape, LayerShape):
        return LayerCase(shape, torch.device(device))
    if isinstance(shape, BackwardShape):
        return BackwardCase(shape, torch.device(device))
    if isinstance(shape, FunctionShape):
        return FunctionCase(shape, torch.device(device))
    return RopeCase(shape, torch.device(device))


def limit_us(shape: Shape, device: str) -> float | None:
    """The data sheet's bound: the longer of the operations and the bytes, and one launch.

    On the CPU, it is the operations at the float32 peak, measured now.
    """
    if device == "cpu":
        has_peak = shape.dtype == "f32" and shape.flops > 0
        return shape.flops / (1e3 * _core.cpu_peak_gflops()) if has_peak else None
    if isinstance(shape, LayerShape):
        return sum(limit_us(part, device) or 0 for part in shape.parts)
    model = foveal.device_model(device)
    tflops = {"f32": model.vector_tflops, **dict.fromkeys(("e4m3", "i8"), 2 * model.matrix_tflops)}
    operands = shape.a_dtype if isinstance(shape, WeightShape) else shape.dtype
    compute_us = shape.flops / (1e6 * tflops.get(operands, model.matrix_tflops))
    return float(max(compute_us, shape.bytes / (1e3 * model.memory_gbps)) + model.launch_us)


def core_count() -> int:
    return len(os.sched_getaffinity(0))


def compile_ours(
    shapes: Sequence[Shape], device: str, options: Callable[[Shape], list[dict[str, Any]]]
) -> None:
    """Each shape under each of its sets of the planner's options. A race reports what fails."""

    def compile_one(job: tuple[Shape, dict[str, Any]]) -> None:
        with contextlib.suppress(*REFUSALS):
            make_case(job[0], device).plan(**job[1])

    parts = (part for s in shapes for part in (s.parts if isinstance(s, LayerShape) else [s]))
    jobs = [(part, chosen) for part in dict.fromkeys(parts) for chosen in options(part)]
    # Neighbours often need the same build, and would only wait for each other.
    random.Random(0).shuffle(jobs)
    with ThreadPoolExecutor(core_count()) as threads:
        list(threads.map(compile_one, jobs))
    torch.cuda.empty_cache()


@dataclass(frozen=True)
class Judge:
    """Keeps out the peers that ended an earlier try at a race, and hears whose turn it is."""

    barred: Mapping[str, str] = field(default_factory=dict)
    announce: Callable[[str], None] = lambda _: None


class _Starters:
    """The entrants that gave the right answer."""

    def __init__(self, case: Case, result: Result, judge: Judge | None) -> None:
        self._case, self._result, self._judge = case, result, judge or Judge()
        self.entrants: dict[str, Call] = {}
        self.errors: dict[str, float] = {}

    def _enter(self, name: str, owner: str, entrant: Entrant, tolerance: float) -> None:
        def announced(inputs: Inputs) -> torch.Tensor:
            self._judge.announce(owner)
            return entrant(inputs)

        error = self._case.error(announced)
        if error > tolerance:
            raise RuntimeError(f"its error against float64 is {error:.1e}, above {tolerance:.0e}")
        self.entrants[name], self.errors[name] = announced, error

    def _raise_any_fault(self) -> None:
        """After a kernel's fault nothing can run in this process, so it is no mere refusal."""
        if self._case.device.type != "cpu":
            torch.accelerator.synchronize(self._case.device)

    def enter_ours(self, name: str, entrant: Entrant) -> None:
        try:
            self._enter(name, OURS, entrant, self._case.tolerance)
        except REFUSALS as error:
            self._raise_any_fault()
            self._result.failures[name] = str(error)

    def enter_peers(self, peers: Peers) -> None:
        skipped = self._result.skipped_peers
        skipped |= self._judge.barred
        for name in (name for name in peers if name not in skipped):
            self._judge.announce(name)
            try:
                with warnings.catch_warnings(action="ignore"):
                    self._enter(name, name, peers[name](), self._case.peer_tolerance)
            except Exception as error:  # A peer may refuse a shape in any way.
                self._raise_any_fault()
                skipped[name] = str(error).strip().partition("\n")[0] or repr(error)


def _named_peers(case: Case, names: Collection[str] | None) -> Peers:
    return {
        name: set_up
        for name, set_up in case.peers().items()
        if names is None or name.partition(":")[0] in names
    }


def rehearse(
    shape: Shape, judge: Judge, *, device: str, peers: Collection[str] | None = None
) -> Result:
    """Runs the peers and times nothing, so that they compile what they need."""
    result = Result(shape)
    if peers is None or peers:
        case = make_case(shape, device)
        _Starters(case, result, judge).enter_peers(_named_peers(case, peers))
    return result


def _fastest_variants(times: dict[str, float]) -> list[str]:
    fastest: dict[str, str] = {}
    for name in sorted(times, key=times.__getitem__):
        fastest.setdefault(name.partition(":")[0], name)
    return list(fastest.values())


def race(
    shape: Shape,
    judge: Judge | None = None,
    *,
    device: str = "cuda",
    peers: Collection[str] | None = None,
    schedules: bool = False,
    regime: str = "apart",
    replays: int = REPLAYS,
    **options: Any,
) -> Result:
    """Races the named peers, or all. `options` go to the planner."""
    case = make_case(shape, device)
    result = Result(shape, limit_us(shape, device))
    starters = _Starters(case, result, judge)
    starters.enter_ours(OURS, case.ours(**options))
    if not result.failures and (plan := case.plan(**options)) is not None:
        result.candidates = [CandidateTiming.of(plan.report.candidates[plan.report.chosen])]
        for schedule in SCHEDULES if schedules else ():
            starters.enter_ours(schedule, case.ours(**options | {"schedule": schedule}))
    racing = _named_peers(case, peers)
    starters.enter_peers(racing)

    entrants = starters.entrants | case.yardsticks()
    if regime == "sustained":  # A turn is long, so a peer has one, in its fastest variant.
        variants = {name: entrants.pop(name) for name in racing if name in entrants}
        fastest = _fastest_variants(time_calls(variants, case.sets, "apart", 1))
        entrants |= {name: variants[name] for name in fastest}
    limits: list[float] = []
    if device == "cpu" and result.limit_us is not None:
        # A shared host's speed drifts by a third within seconds, so the peak takes turns too.
        entrants["limit"] = lambda _: limits.append(limit_us(shape, device) or 0)
    times = time_calls(entrants, case.sets, regime, replays)
    if limits:
        del times["limit"]
        result.limit_us = statistics.median(limits)
    for name in _fastest_variants({name: us for name, us in times.items() if name in racing}):
        peer, _, variant = name.partition(":")
        result.peers[peer] = Timing(times[name], starters.errors[name], variant)
    if OURS in times:
        result.ours = Timing(times[OURS], starters.errors[OURS])
    result.schedules = {name: times[name] for name in SCHEDULES if name in times}
    result.yardsticks = {name: times[name] for name in case.yardsticks()}
    for chosen in result.candidates:
        chosen.us = times[OURS]
    return result


def race_candidates(
    shape: Shape,
    judge: Judge | None = None,
    *,
    device: str = "cuda",
    top: int | None = None,
    regime: str = "apart",
    replays: int = REPLAYS,
    **options: Any,
) -> Result:
    """Times every candidate, or the `top` that are predicted to be fastest."""
    case = make_case(shape, device)
    result = Result(shape, limit_us(shape, device))
    try:
        plan = case.plan(**options)
    except REFUSALS as error:
        result.failures[OURS] = str(error)
        return result
    if plan is None:
        return result
    report = plan.report
    indices = chosen_first(report)[:top]
    result.candidates = [CandidateTiming.of(report.candidates[index]) for index in indices]

    with ThreadPoolExecutor(core_count()) as threads:
        plans = [threads.submit(case.plan, candidate=index, **options) for index in indices]

    starters = _Starters(case, result, judge)
    names = [
        f"candidate {i} ({c.describe()})" for i, c in zip(indices, result.candidates, strict=True)
    ]
    for index, name in enumerate(names):
        if (failure := plans[index].exception()) is not None:
            result.failures[name] = str(failure)
        else:
            starters.enter_ours(name, case.planned(plans[index].result()))
    times = time_calls(starters.entrants, case.sets, regime, replays)
    for name, candidate in zip(names, result.candidates, strict=True):
        candidate.us = times.get(name)
    if names[0] in times:
        result.ours = Timing(times[names[0]], starters.errors[names[0]])
    return result


def host_times(device: str = "cuda") -> dict[str, float]:
    """The microseconds that the host spends in one cached call: the least of many bursts."""
    q = torch.randn(_HOST_SHAPE.q_size, dtype=torch.bfloat16, device=device)

    def burst(call: Callable[..., object]) -> float:
        torch.accelerator.synchronize(device)
        begin = time.perf_counter()
        for _ in range(_HOST_CALLS):
            call(q, q, q)
        return 1e6 * (time.perf_counter() - begin) / _HOST_CALLS

    calls: dict[str, Callable[..., object]] = {
        OURS: foveal.attention,
        "sdpa": torch.nn.functional.scaled_dot_product_attention,
    }
    # They take turns, so that a busy moment on the host slows both.
    rounds = [{name: burst(call) for name, call in calls.items()} for _ in range(_HOST_BURSTS)]
    return {name: min(times[name] for times in rounds) for name in calls}
