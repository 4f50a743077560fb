"""Fits the planner's cost constants to candidates' measured times. It needs no GPU.

The planner itself predicts under each trial set of constants, so the models are written only once.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from foveal import Candidate, DeviceModel
from foveal.bench._explainer import Planned, explainer
from foveal.bench._results import CandidateTiming, Result, chosen_first

Constants = dict[str, float]
_Candidate = TypeVar("_Candidate", bound=Candidate | CandidateTiming)
_Array = NDArray[np.float64]

_ROUNDS = 6
_NUDGE = 0.03  # Of a constant's logarithm, to find its slopes.
_MOST_FACTOR = 4  # From the value that the fit began with.
# A shape's noise, 4%, over a constant's likely change, 25%. It steadies those that few times show.
_PULL = 0.16
# An error that all of a shape's candidates share changes no choice, so it is mostly forgiven.
_FORGIVEN = 0.75
# How quickly a candidate stops mattering as it falls behind, in both prediction and measurement.
_FOCUS = 4
# How the names begin of the constants that each operation's plans can depend on.
_CONSTANTS = {"attention": "attention/", "matmul": "matmul/", "weight": "matmul/"}


def _by_identity(candidates: Iterable[_Candidate]) -> dict[tuple[Any, ...], _Candidate]:
    """Builds that read alike are told apart by their order."""
    found: dict[tuple[Any, ...], _Candidate] = {}
    seen: Counter[tuple[Any, ...]] = Counter()
    for c in candidates:
        words = (c.kernel, c.variant, *c.tile, c.stages, c.schedule, c.splits, c.shared_tiles)
        seen[words] += 1
        found[(*words, seen[words])] = c
    return found


@dataclass
class Choice:
    regret: float
    untimed: bool  # Whether the first choice had no time, so that the next that had one stood in.


class TimedShape:
    def __init__(self, result: Result) -> None:
        if not isinstance(result.shape, Planned):
            raise ValueError(f"{result.shape.label} has no candidates")
        self.shape = result.shape
        self._explain = explainer(result.shape)
        times = {key: c.us for key, c in _by_identity(result.candidates).items() if c.us}
        self._identities = list(times)
        self.measured: _Array = np.array(list(times.values()))

    def _offered(self, device: DeviceModel) -> dict[tuple[Any, ...], float]:
        report = self._explain(device=device)
        candidates = report.candidates
        offered = _by_identity(candidates[index] for index in chosen_first(report))
        return {key: c.predicted_us for key, c in offered.items()}

    def predicted(self, device: DeviceModel) -> _Array:
        """NaN for a candidate that the planner does not weigh under these costs."""
        offered = self._offered(device)
        return np.array([offered.get(identity, np.nan) for identity in self._identities])

    def choice(self, device: DeviceModel) -> Choice:
        offered = list(self._offered(device))
        timed = [identity for identity in offered if identity in self._identities]
        if not timed:
            raise ValueError(
                f"{self.shape.label}: no plan that was timed exists now; time it again"
            )
        chosen = self.measured[self._identities.index(timed[0])]
        return Choice(float(chosen / self.measured.min() - 1), timed[0] != offered[0])


def mean_regret(shapes: Sequence[TimedShape], device: DeviceModel) -> float:
    return float(np.mean([shape.choice(device).regret for shape in shapes]))


def _weighed(shape: TimedShape, predicted: _Array, columns: _Array) -> _Array:
    """Turns a row for each candidate into the rows that least squares is given."""
    known = ~np.isnan(predicted)
    if not known.any():
        return columns[known]
    nearness = np.fmax(shape.measured.min() / shape.measured, np.nanmin(predicted) / predicted)
    weights = nearness[known] ** _FOCUS / (nearness[known] ** _FOCUS).sum()
    rows: _Array = np.sqrt(weights)[:, None] * (
        columns[known] - _FORGIVEN * weights @ columns[known]
    )
    return rows


class _Problem:
    """Least squares in the logarithms of times and of constants, which keeps those positive."""

    def __init__(self, shapes: Sequence[TimedShape], device: DeviceModel, names: list[str]) -> None:
        self._shapes, self._device, self._names = shapes, device, names
        self._first = device.costs

    def constants(self, moves: _Array) -> Constants:
        factors = zip(self._names, np.exp(moves), strict=True)
        return {name: float(f"{self._first[name] * factor:.3g}") for name, factor in factors}

    def _predictions(self, moves: _Array) -> list[_Array]:
        moved = np.exp(moves) * [self._first[name] for name in self._names]
        device = self._device.with_costs(self._first | dict(zip(self._names, moved, strict=True)))
        return [shape.predicted(device) for shape in self._shapes]

    def _errors(self, predictions: list[_Array]) -> _Array:
        pairs = zip(self._shapes, predictions, strict=True)
        return np.vstack([_weighed(s, p, np.log(p / s.measured)[:, None]) for s, p in pairs])[:, 0]

    def loss(self, moves: _Array) -> float:
        errors = self._errors(self._predictions(moves))
        return float(errors @ errors + _PULL**2 * moves @ moves)

    def step(self, moves: _Array) -> _Array:
        """Gauss-Newton's. A library's solver would need the same candidates in every trial."""
        here, unit = self._predictions(moves), np.eye(len(moves))
        nudged = zip(*(self._predictions(moves + _NUDGE * row) for row in unit), strict=True)
        slopes = [
            _weighed(shape, p, np.nan_to_num(np.log(np.array(others) / p).T / _NUDGE))
            for shape, p, others in zip(self._shapes, here, nudged, strict=True)
        ]
        wanted = -np.concatenate([self._errors(here), _PULL * moves])
        step: _Array = np.linalg.lstsq(np.vstack([*slopes, _PULL * unit]), wanted)[0]
        return step


def fit(shapes: Sequence[TimedShape], device: DeviceModel, names: list[str]) -> Constants:
    """New values of the named constants, to three digits."""
    problem, moves = _Problem(shapes, device, names), np.zeros(len(names))
    loss, bound = problem.loss(moves), np.log(_MOST_FACTOR)
    for _ in range(_ROUNDS):
        step = problem.step(moves)
        trials = [np.clip(moves + share * step, -bound, bound) for share in (1, 0.5, 0.2)]
        losses = [problem.loss(trial) for trial in trials]
        if min(losses) > 0.99 * loss:
            break
        loss, moves = min(losses), trials[int(np.argmin(losses))]
    return problem.constants(moves)


def tuned(shapes: Sequence[TimedShape], device: DeviceModel) -> DeviceModel:
    """Fits each operation's kernels, and keeps a fit only if it chooses no worse on `shapes`."""
    for operation in dict.fromkeys(timed.shape.operation for timed in shapes):
        own = [timed for timed in shapes if timed.shape.operation == operation]
        names = [name for name in device.costs if name.startswith(_CONSTANTS[operation])]
        fitted = device.with_costs(device.costs | fit(own, device, names))
        if mean_regret(own, fitted) <= mean_regret(own, device):
            device = fitted
    return device
