"""A run's results as JSON, written and read back."""

import json
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from foveal.bench._results import CandidateTiming, Result, Timing, mean_regret, summarise
from foveal.bench._shapes import SHAPE_KINDS

_FORMAT = "foveal-bench"
_VERSION = 2
_NOT_SETTINGS = ("format", "version", "suites", "mean_regret", "results")


@dataclass
class Run:
    setting: dict[str, Any]
    results: list[Result]
    regret: bool  # Whether it timed the planner's candidates, and not the peers.


def _entry(result: Result) -> dict[str, Any]:
    return asdict(result) | {
        "operation": result.shape.operation,
        "flops": result.shape.flops,
        "bytes": result.shape.bytes,
        "best_peer": result.best_peer,
        "speedup": result.speedup,
    }


def to_json(run: Run) -> str:
    document = {"format": _FORMAT, "version": _VERSION, **run.setting}
    if run.regret:
        document["mean_regret"] = mean_regret(run.results)
        document["results"] = [_entry(result) | {"regret": result.regret} for result in run.results]
    else:
        document["suites"] = [asdict(summary) for summary in summarise(run.results)]
        document["results"] = [_entry(result) for result in run.results]
    return json.dumps(document, indent=1) + "\n"


def _upgrade_from_version_1(document: dict[str, Any]) -> None:
    """It timed calls back to back, and could hold peers' times that another run had recorded."""
    document["regime"] = None if "threads" in document else "burst"  # The CPU has no regimes.
    for entry in document["results"]:
        entry["peers"] = {
            f"{name} (recorded)" if timing.get("recorded") else name: timing
            for name, timing in entry["peers"].items()
        }


def _built(kind: Any, entry: dict[str, Any]) -> Any:
    """A later release may add fields within a version, and those are passed over."""
    return kind(**{field.name: entry[field.name] for field in fields(kind) if field.name in entry})


def _result(entry: dict[str, Any]) -> Result:
    kinds = {kind.operation: kind for kind in SHAPE_KINDS}
    parts = {
        "shape": _built(kinds[entry["operation"]], entry["shape"]),
        "ours": entry["ours"] and _built(Timing, entry["ours"]),
        "peers": {name: _built(Timing, timing) for name, timing in entry["peers"].items()},
        "candidates": [_built(CandidateTiming, candidate) for candidate in entry["candidates"]],
    }
    result: Result = _built(Result, entry | parts)
    return result


def read_run(path: Path) -> Run:
    try:
        document = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise ValueError(f"{path} was not written by foveal bench --json")
    version = document.get("version")
    if version not in (1, _VERSION):
        raise ValueError(f"{path} has version {version}; this foveal reads 1 to {_VERSION}")
    try:
        if version == 1:
            _upgrade_from_version_1(document)
        setting = {name: value for name, value in document.items() if name not in _NOT_SETTINGS}
        setting |= {name: document[name] for name in ("device", "torch", "regime")}
        return Run(setting, list(map(_result, document["results"])), "mean_regret" in document)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{path} is damaged: {error!r}") from None
