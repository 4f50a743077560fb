"""Draws each worker's predicted time under several schedules, as text or as a picture."""

import math
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from foveal import PlanReport, WorkSpan

_TEXT_ROWS = 22
_MOST_TEXT_COLUMNS = 48
# Two shades, so that one item can be told from the next.
_WHOLE = ("#2a7ab0", "#7fb6db")
_PART = ("#d1603d", "#f0a583")


class Panel:
    def __init__(self, report: PlanReport) -> None:
        self.chosen = report.candidates[report.chosen]
        self.workers: list[list[WorkSpan]] = [[] for _ in range(self.chosen.capacity)]
        for span in sorted(report.timeline, key=lambda span: span.begin_us):
            self.workers[span.worker].append(span)

    @property
    def heading(self) -> str:
        c = self.chosen
        splits = f" in {c.splits}" if c.schedule == "split_k" else ""
        return f"{c.schedule}{splits}: {c.predicted_us:.1f} us"

    @property
    def detail(self) -> str:
        c = self.chosen
        return f"{c.tile[0]}x{c.tile[1]}, {c.workers}/{c.capacity} workers"


def _colour(span: WorkSpan, index: int) -> str:
    return (_PART if span.partial else _WHOLE)[index % 2]


def _text_row(spans: Sequence[WorkSpan], cell_us: float, columns: int, marks: str) -> Text:
    cells = [(marks[2], "dim")] * columns
    for index, span in enumerate(spans):
        for column in range(round(span.begin_us / cell_us), round(span.end_us / cell_us)):
            cells[min(column, columns - 1)] = (marks[span.partial], _colour(span, index))
    return Text.assemble(*cells)


def print_panels(console: Console, panels: Sequence[Panel]) -> None:
    marks = "#=." if console.options.ascii_only else "█▒·"
    columns = max(min(console.width // len(panels) - 2, _MOST_TEXT_COLUMNS), 1)
    end_us = max(panel.chosen.predicted_us for panel in panels)
    rows = min(max(len(panel.workers) for panel in panels), _TEXT_ROWS)

    def lane(panel: Panel, row: int) -> Text:
        spans = panel.workers[math.floor((row + 0.5) * len(panel.workers) / rows)]
        return _text_row(spans, end_us / columns, columns, marks)

    table = Table.grid(padding=(0, 2))
    table.add_row(*(Text(panel.heading, "bold") for panel in panels))
    table.add_row(*(panel.detail for panel in panels))
    for row in range(rows):
        table.add_row(*(lane(panel, row) for panel in panels))
    console.print(table)
    console.print(
        Text.assemble(
            f"Rows sample the workers; each panel spans {end_us:.1f} us.  ",
            (marks[0], _WHOLE[0]),
            " whole tile  ",
            (marks[1], _PART[0]),
            f" part of a tile  {marks[2]} idle",
        )
    )


def draw_panels(panels: Sequence[Panel], title: str, path: Path) -> None:
    from matplotlib.collections import PolyCollection
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch
    from matplotlib.ticker import MaxNLocator

    figure = Figure(figsize=(1.5 + 3.3 * len(panels), 4.6), layout="constrained")
    all_axes = figure.subplots(1, len(panels), sharex=True, squeeze=False)[0]
    for axes, panel in zip(all_axes, panels, strict=True):
        boxes, colours = [], []
        for row, spans in enumerate(panel.workers):
            for index, span in enumerate(spans):
                left, right = span.begin_us, span.end_us
                boxes.append([(left, row), (right, row), (right, row + 1), (left, row + 1)])
                colours.append(_colour(span, index))
        axes.add_collection(
            PolyCollection(boxes, facecolors=colours, linewidths=0, antialiaseds=False)
        )
        axes.axvline(panel.chosen.predicted_us, color="#222222", linewidth=1)
        axes.set_ylim(len(panel.workers), 0)
        axes.set_title(f"{panel.heading}\n{panel.detail}", loc="left", fontsize=10)
        axes.set_xlabel("predicted microseconds")
        axes.set_facecolor("#f2f2f2")
        axes.spines[:].set_visible(False)
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    all_axes[0].set_xlim(0, 1.02 * max(panel.chosen.predicted_us for panel in panels))
    all_axes[0].set_ylabel("worker")
    kinds = {"whole tile": _WHOLE[0], "part of a tile": _PART[0], "idle": "#f2f2f2"}
    handles = [Patch(color=colour, label=label) for label, colour in kinds.items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    figure.suptitle(title, fontsize=11)
    figure.savefig(path, dpi=150)
