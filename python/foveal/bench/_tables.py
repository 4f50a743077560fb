"""Results as tables for the terminal."""

import re
import statistics
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from foveal.bench._results import (
    SCHEDULES,
    Change,
    Result,
    by_suite,
    changes,
    mean_regret,
    summarise,
)
from foveal.bench._stored import Run

Cell = str | Text
_LEFT_ALIGNED = {
    *("shape", "suite", "plan", "chosen", "best", "worst shape", "over each peer"),
    *("kernel", "tile", "schedule", "variant", "costs"),
}
_DISPENSABLE = ("variant", "stages", "plan", "error", "GB/s", "TFLOP/s", "of limit", "best")
_GAP = 2


def _number(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _rate(value: float) -> str:
    return format(value, ".0f" if value >= 100 else ".3g")


def _speedup(value: float | None) -> Cell:
    return "" if value is None else Text(f"{value:.2f}x", "green" if value >= 1 else "red")


def fitted_table(title: str, rows: Sequence[dict[str, Cell]], width: int) -> Table:
    """Leaves out empty columns, and the least needed ones if there is no room for them."""
    widths = {name: max(len(row[name]) for row in rows) for name in rows[0]}
    columns = {name: max(used, len(name)) + _GAP for name, used in widths.items() if used}
    for name in _DISPENSABLE:
        if sum(columns.values()) > width:
            columns.pop(name, None)
    table = Table(
        title=Text(title, "bold"),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        collapse_padding=True,
        pad_edge=False,
    )
    for name in columns:
        table.add_column(
            Text(name), justify="left" if name in _LEFT_ALIGNED else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text.assemble(row[name]) for name in columns))
    return table


def _race_row(result: Result, suite: Sequence[Result]) -> dict[str, Cell]:
    shape, ours = result.shape, result.ours
    row: dict[str, Cell] = {"shape": shape.name}
    row["foveal"] = f"{ours.us:.1f}" if ours else Text("failed", "bold red")
    for schedule in SCHEDULES:
        row[schedule] = _number(result.schedules.get(schedule), ".1f")
    for name in sorted({name for member in suite for name in member.peers}):
        peer = result.peers.get(name)
        row[name] = _number(peer.us if peer else None, ".1f")
    row["speedup"] = _speedup(result.speedup)
    for name in sorted({name for member in suite for name in member.yardsticks}):
        row[name] = _number(result.yardsticks.get(name), ".1f")
    row["limit"] = _number(result.limit_us, ".1f")
    row["of limit"] = f"{result.limit_us / ours.us:.0%}" if ours and result.limit_us else ""
    baseline = suite[0].ours if shape.suite == "serving" else None
    row["time / first"] = f"{ours.us / baseline.us:.2f}" if ours and baseline else ""
    row["TFLOP/s"] = _rate(shape.flops / ours.us / 1e6) if ours and shape.flops else ""
    row["GB/s"] = _rate(shape.bytes / ours.us / 1e3) if ours else ""
    row["error"] = _number(ours.error if ours else None, ".0e")
    row["plan"] = result.candidates[0].describe() if result.candidates else ""
    return row


def _regret_row(result: Result) -> dict[str, Cell]:
    best = result.best_candidate
    chosen = result.candidates[0] if result.candidates else None
    return {
        "shape": result.shape.name,
        "timed": str(sum(c.us is not None for c in result.candidates)),
        "chosen": chosen.describe() if chosen else "",
        "predicted": _number(chosen.predicted_us if chosen else None, ".1f"),
        "measured": _number(chosen.us if chosen else None, ".1f"),
        "best": best.describe() if best and best is not chosen else "",
        "its time": _number(best.us if best and best is not chosen else None, ".1f"),
        "regret": _number(result.regret, ".1%"),
    }


def _problems(results: Sequence[Result]) -> Iterator[Text]:
    """One line for each peer and reason, since a peer that is not installed misses every shape."""
    skipped: dict[tuple[str, str], dict[str, None]] = {}
    for result in results:
        for name, reason in result.skipped_peers.items():
            peer = name.partition(":")[0]
            who = name if peer in result.peers else peer
            skipped.setdefault((who, reason), {})[result.shape.label] = None
    for (who, reason), labels in skipped.items():
        first, *others = labels
        where = f"{first} and {len(others)} more" if others else first
        yield Text(f"{who} was left out of {where}: {reason}", "yellow")
    for result in results:
        for name, reason in result.failures.items():
            yield Text(f"{result.shape.label}: {name} failed: {reason}", "red")


def _race_tables(results: Sequence[Result], width: int) -> Iterator[RenderableType]:
    for name, suite in by_suite(results).items():
        yield fitted_table(
            f"{name}: microseconds a call", [_race_row(r, suite) for r in suite], width
        )
    if summaries := summarise(results):
        rows: list[dict[str, Cell]] = [
            {
                "suite": s.suite,
                "shapes": str(s.shapes),
                "speedup": _speedup(s.speedup),
                "worst": _speedup(s.worst),
                "worst shape": s.worst_shape,
                "over each peer": ", ".join(f"{p} {x:.2f}x" for p, x in s.over_peers.items()),
            }
            for s in summaries
        ]
        yield fitted_table("The best peer's time over foveal's: geometric means", rows, width)
    yield from _problems(results)


def _regret_tables(results: Sequence[Result], width: int) -> Iterator[RenderableType]:
    for name, suite in by_suite(results).items():
        yield fitted_table(
            f"{name}: microseconds a call", [_regret_row(result) for result in suite], width
        )
    regrets = [result.regret for result in results if result.regret is not None]
    if regrets:
        mean = mean_regret(results)
        yield Text(f"Regret on {len(regrets)} shapes: mean {mean:.1%}, worst {max(regrets):.1%}.")
    yield from _problems(results)


def title(run: Run) -> str:
    regime = run.setting["regime"]
    return f"{run.setting['device']}, torch {run.setting['torch']}" + (
        f", {regime}" if regime else ""
    )


def run_tables(run: Run, width: int) -> Iterator[RenderableType]:
    yield from (_regret_tables if run.regret else _race_tables)(run.results, width)
    if host := run.setting.get("host_us"):
        yield Text(f"Host time of a call: {host['foveal']:.1f} us; SDPA {host['sdpa']:.1f} us.")


def as_markdown(table: Table) -> str:
    def line(cells: Iterable[object]) -> str:
        escaped = (re.sub(r"([\\|*`<\[])", r"\\\1", " ".join(str(c).split())) for c in cells)
        return f"| {' | '.join(escaped)} |\n"

    rows = zip(*([column.header, "---", *column.cells] for column in table.columns), strict=True)
    return line([table.title]).strip("| \n") + "\n\n" + "".join(map(line, rows))


def _change(ratio: float) -> Cell:
    return Text(f"{ratio - 1:+.1%}", "red" if ratio > 1 else "green")


def comparison_tables(before: Run, after: Run, width: int) -> Iterator[RenderableType]:
    regimes = [run.setting["regime"] for run in (before, after)]
    if all(regimes) and regimes[0] != regimes[1]:
        raise ValueError("the runs' regimes are {} and {}; expected the same".format(*regimes))
    found = changes(before.results, after.results)
    hosts = [host["foveal"] for run in (before, after) if (host := run.setting.get("host_us"))]
    if not found and len(hosts) < 2:
        raise ValueError("the two runs timed foveal on no shape in common")
    yield Text(f"Before: {title(before)}\nAfter: {title(after)}\n")
    suites: dict[str, list[Change]] = {}
    for change in found:
        suites.setdefault(change.shape.suite, []).append(change)

    summary: list[dict[str, Cell]] = []
    for name, members in suites.items():
        rows: list[dict[str, Cell]] = [
            {
                "shape": change.shape.name,
                "before": f"{change.before_us:.1f}",
                "after": f"{change.after_us:.1f}",
                "change": _change(change.ratio),
            }
            for change in members
        ]
        yield fitted_table(f"{name}: microseconds a call", rows, width)
        worst = max(members, key=lambda change: change.ratio)
        summary.append(
            {
                "suite": name,
                "shapes": str(len(members)),
                "change": _change(statistics.geometric_mean(change.ratio for change in members)),
                "worst": _change(worst.ratio),
                "worst shape": worst.shape.name,
            }
        )
    if summary:
        yield fitted_table("The change in foveal's time: geometric means", summary, width)
    if len(hosts) == 2:
        yield Text("Host time of a call: {:.1f} us before, {:.1f} us after.".format(*hosts))
    compared = {change.shape for change in found}
    shapes = (result.shape for result in (*before.results, *after.results))
    if others := dict.fromkeys(shape.label for shape in shapes if shape not in compared):
        yield Text(f"Not timed in both runs: {', '.join(others)}", "yellow")
