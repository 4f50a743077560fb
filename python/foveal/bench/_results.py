"""What a benchmark found, and its JSON form."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from foveal.bench._shapes import Shape
from foveal.bench._suites import recorded_peers

FORMAT_VERSION = 1
SCHEDULES = ("data_parallel", "split_k", "stream_k")


@dataclass
class Timing:
    us: float
    error: float | None = None  # Against float64. None if it was recorded, not run.

    @property
    def recorded(self) -> bool:
        return self.error is None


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

    def describe(self) -> str:
        cut = {"split_k": f" {self.splits}", "stream_k": f" {self.shared_tiles}/{self.tiles}"}
        rows, columns = self.tile
        return f"{self.kernel} {rows}x{columns} {self.schedule}{cut.get(self.schedule, '')}"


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


def add_recorded_peers(results: Sequence[Result]) -> None:
    """Fills in the peers that were not raced, scaled by how cuDNN fares now against its record."""
    recorded = recorded_peers()
    for members in by_suite([r for r in results if r.shape in recorded]).values():
        drifts = [
            r.peers["cudnn"].us / recorded[r.shape]["cudnn"]
            for r in members
            if "cudnn" in r.peers and "cudnn" in recorded[r.shape]
        ]
        drift = statistics.median(drifts or [1.0])
        for result in members:
            for peer, us in recorded[result.shape].items():
                result.peers.setdefault(peer, Timing(us * drift))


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


def _entry(result: Result) -> dict[str, Any]:
    entry = asdict(result)
    for name, timing in result.peers.items():
        entry["peers"][name]["recorded"] = timing.recorded
    return entry | {
        "operation": result.shape.operation,
        "flops": result.shape.flops,
        "bytes": result.shape.bytes,
        "best_peer": result.best_peer,
        "speedup": result.speedup,
    }


def to_json(results: Sequence[Result], setting: dict[str, Any], *, regret: bool) -> dict[str, Any]:
    document = {"format": "foveal-bench", "version": FORMAT_VERSION, **setting}
    if regret:
        return document | {
            "mean_regret": mean_regret(results),
            "results": [_entry(result) | {"regret": result.regret} for result in results],
        }
    return document | {
        "suites": [asdict(summary) for summary in summarise(results)],
        "results": [_entry(result) for result in results],
    }
