"""Results as a picture: one dot for each shape, one row for each suite."""

import math
import statistics
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from foveal.bench._results import Result, by_suite

_GOOD, _BAD, _INK = "#2a7ab0", "#d1603d", "#222222"
_SPEEDUP_TICKS = (1, 2, 0.5, 5, 0.2, 10, 0.1, 20, 3, 1.5, 0.75, 1.25, 0.9, 1.1)  # By priority.
_LEAST_TICK_GAP = 0.08  # Of the axis.
_ACCEPTED_REGRET = 0.05


def _ticks(low: float, high: float) -> list[float]:
    gap = _LEAST_TICK_GAP * math.log(high / low)
    ticks: list[float] = []
    for tick in _SPEEDUP_TICKS:
        if low <= tick <= high and all(abs(math.log(tick / other)) > gap for other in ticks):
            ticks.append(tick)
    return ticks


def plot(results: Sequence[Result], title: str, path: Path, *, regret: bool) -> None:
    rows = {
        suite: values
        for suite, members in by_suite(results).items()
        if (values := [v for r in members if (v := r.regret if regret else r.speedup) is not None])
    }
    if not rows:
        raise ValueError(f"{path} was not drawn: no shape has two times to compare")

    figure = Figure(figsize=(8, 1.4 + 0.42 * len(rows)), layout="constrained")
    axes = figure.subplots()
    form = "{:.1%}" if regret else "{:.2f}x"
    means = []
    for row, values in enumerate(rows.values()):
        good = [value <= _ACCEPTED_REGRET if regret else value >= 1 for value in values]
        heights = [row + 0.09 * ((index + 2) % 5 - 2) for index in range(len(values))]
        colours = [_GOOD if is_good else _BAD for is_good in good]
        axes.scatter(values, heights, s=22, c=colours, alpha=0.8, linewidths=0, zorder=3)
        means.append(statistics.fmean(values) if regret else statistics.geometric_mean(values))
        axes.vlines(means[-1], row - 0.33, row + 0.33, color=_INK, linewidth=2, zorder=4)

    axes.axvline(0 if regret else 1, color="grey", linewidth=1)
    if regret:
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:.0%}"))
        axes.set_xlabel("The planner's loss to the best candidate (bar: mean)")
    else:
        axes.set_xscale("log")
        ticks = _ticks(*axes.get_xlim())
        axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.set_xlabel("The best peer's time over foveal's (bar: geometric mean)")
    labels = [f"{suite}  {form.format(mean)}" for suite, mean in zip(rows, means, strict=True)]
    axes.set_yticks(range(len(rows)), labels)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_title(title, loc="left")
    axes.grid(axis="x", color="#e6e6e6")
    axes.tick_params(which="both", length=0)
    axes.spines[:].set_visible(False)
    figure.savefig(path, dpi=150)
