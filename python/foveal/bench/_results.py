"""What a benchmark found."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Self

from foveal import Candidate, PlanReport
from foveal.bench._shapes import Shape

REGIMES = ("apart", "sustained", "burst")
SCHEDULES = ("data_parallel", "split_k", "stream_k")


@dataclass
class Timing:
    us: float
    error: float | None = None  # Against float64.
    variant: str = ""  # Of a peer that ran in several ways: the fastest.


@dataclass
class CandidateTiming:
    kernel: str
    variant: str
    tile: tuple[int, int]
    stages: int
    schedule: str
    splits: int
    workers: int
    tiles: int
    shared_tiles: int
    predicted_us: float
    us: float | None = None

    @classmethod
    def of(cls, candidate: Candidate) -> Self:
        return cls(**{f.name: getattr(candidate, f.name) for f in fields(cls) if f.name != "us"})

    def describe(self) -> str:
        cut = {"split_k": f" {self.splits}", "stream_k": f" {self.shared_tiles}/{self.tiles}"}
        rows, columns = self.tile
        return f"{self.kernel} {rows}x{columns} {self.schedule}{cut.get(self.schedule, '')}"


def chosen_first(report: PlanReport) -> list[int]:
    """The indices of the candidates."""
    return sorted(range(len(report.candidates)), key=lambda index: index != report.chosen)


@dataclass
class Result:
    shape: Shape
    limit_us: float | None = None
    ours: Timing | None = None
    peers: dict[str, Timing] = field(default_factory=dict)
    yardsticks: dict[str, float] = field(default_factory=dict)
    schedules: dict[str, float] = field(default_factory=dict)
    candidates: list[CandidateTiming] = field(default_factory=list)  # The chosen one first.
    failures: dict[str, str] = field(default_factory=dict)  # Of foveal's own entrants.
    skipped_peers: dict[str, str] = field(default_factory=dict)

    @property
    def best_peer(self) -> str | None:
        return min(self.peers, key=lambda name: self.peers[name].us, default=None)

    def speedup_over(self, peer: str | None) -> float | None:
        if self.ours is None or peer is None or peer not in self.peers:
            return None
        return self.peers[peer].us / self.ours.us

    @property
    def speedup(self) -> float | None:
        return self.speedup_over(self.best_peer)

    @property
    def best_candidate(self) -> CandidateTiming | None:
        timed = [candidate for candidate in self.candidates if candidate.us is not None]
        return min(timed, key=lambda candidate: candidate.us or math.inf, default=None)

    @property
    def regret(self) -> float | None:
        """How much longer the planner's choice takes than the best candidate, as a fraction."""
        best = self.best_candidate
        if best is None or best.us is None or self.candidates[0].us is None:
            return None
        return self.candidates[0].us / best.us - 1


@dataclass
class Summary:
    """Geometric means of a peer's time over ours, on the shapes where both were timed."""

    suite: str
    shapes: int
    speedup: float
    worst: float
    worst_shape: str
    over_peers: dict[str, float]


def by_suite(results: Sequence[Result]) -> dict[str, list[Result]]:
    suites: dict[str, list[Result]] = {}
    for result in results:
        suites.setdefault(result.shape.suite, []).append(result)
    return suites


def summarise(results: Sequence[Result]) -> list[Summary]:
    summaries = []
    for suite, members in by_suite(results).items():
        speedups = [(speedup, r.shape.name) for r in members if (speedup := r.speedup)]
        if not speedups:
            continue
        over_peers = {
            peer: statistics.geometric_mean(s for r in members if (s := r.speedup_over(peer)))
            for peer in dict.fromkeys(peer for r in members if r.ours for peer in r.peers)
        }
        mean = statistics.geometric_mean(speedup for speedup, _ in speedups)
        summaries.append(Summary(suite, len(speedups), mean, *min(speedups), over_peers))
    return summaries


def mean_regret(results: Sequence[Result]) -> float | None:
    regrets = [result.regret for result in results if result.regret is not None]
    return statistics.fmean(regrets) if regrets else None


@dataclass
class Change:
    """foveal's times on one shape in two runs."""

    shape: Shape
    before_us: float
    after_us: float

    @property
    def ratio(self) -> float:
        return self.after_us / self.before_us


def changes(before: Sequence[Result], after: Sequence[Result]) -> list[Change]:
    """Of the shapes on which both runs timed foveal."""
    earlier = {result.shape: result.ours.us for result in before if result.ours}
    return [
        Change(result.shape, earlier[result.shape], result.ours.us)
        for result in after
        if result.ours and result.shape in earlier
    ]
