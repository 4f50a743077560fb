"""Finds and draws the blocks that a mask_mod visits."""

import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.text import Text

import foveal
from foveal._mask import BLOCK
from foveal.bench._shapes import AttentionShape

EMPTY, PARTIAL, FULL = range(3)
_COLOURS = ("#f2f2f2", "#d1603d", "#2a7ab0")
_NAMES = ("skipped", "partial", "full")
_TEXT_CELLS = 32
_MOST_PAIRS = 1 << 32


def function_named(flag: str, text: str) -> Any:
    """Runs the file of FILE.py:NAME."""
    file, _, name = text.rpartition(":")
    if not (file and name.isidentifier()):
        raise ValueError(f"{flag} is {text!r}; expected FILE.py:NAME")
    names = runpy.run_path(file)
    if not callable(names.get(name)):
        raise ValueError(f"{flag} is {text!r}, but {file} defines no function {name}")
    return names[name]


class Blocks:
    """Of the first head of the first sequence."""

    def __init__(self, shape: AttentionShape, mask_mod: Callable[..., Any]) -> None:
        queries, keys = shape.sequences[0]
        if queries * keys > _MOST_PAIRS:
            raise ValueError(f"the mask is {queries} x {keys}; at most 2^32 pairs are drawn")
        self.shape = queries, keys
        zeros = np.broadcast_to(np.float32(0), (1, max(queries, keys), 1, 1))
        column = np.zeros((), np.int32)
        starts = np.arange(0, queries, BLOCK)
        counts = []
        for column[...] in range(-(-keys // BLOCK)):
            # With scores of zero, a row's LSE is the logarithm of how many keys it admits.
            _, lse = foveal.attention(
                zeros[:, :queries],
                zeros[:, :keys],
                zeros[:, :keys],
                mask_mod=lambda b, h, q, k: (k // BLOCK == column) & mask_mod(b, h, q, k),
                causal=shape.causal,
                window=shape.reach,
                return_lse=True,
            )
            counts.append(np.add.reduceat(np.exp(lse.ravel()).round().astype(int), starts))
        admitted = np.stack(counts, 1)
        heights, widths = (np.diff([*range(0, size, BLOCK), size]) for size in self.shape)
        self.kinds = (admitted > 0).astype(int) + (admitted == np.outer(heights, widths))
        self.admitted_share = admitted.sum() / (queries * keys)

    def summary(self) -> str:
        shares = np.bincount(self.kinds.ravel(), minlength=3) / self.kinds.size
        return (
            f"It admits {self.admitted_share:.1%} of the pairs. Of its {BLOCK} x {BLOCK} blocks, "
            f"{shares[FULL]:.1%} are full, {shares[PARTIAL]:.1%} partial and {shares[EMPTY]:.1%} "
            "skipped."
        )

    def print(self, console: Console) -> None:
        marks = ".+#" if console.options.ascii_only else "·▒█"
        side = -(-max(self.kinds.shape) // _TEXT_CELLS)
        console.print(Text("\nThe mask of head 0 of sequence 0", "bold"), self.summary(), sep="\n")
        for row in range(0, self.kinds.shape[0], side):
            line = Text()
            for column in range(0, self.kinds.shape[1], side):
                cell = self.kinds[row : row + side, column : column + side]
                kind = cell.max() if cell.min() == cell.max() else PARTIAL
                line.append(2 * marks[kind], _COLOURS[kind] if kind else "dim")
            console.print(line)
        key = "  ".join(f"{mark} {name}" for mark, name in zip(marks, _NAMES, strict=True))
        console.print(f"Queries run down and keys across, {side * BLOCK} to a cell.  {key}")

    def draw(self, title: str, path: Path) -> None:
        from matplotlib.colors import ListedColormap
        from matplotlib.figure import Figure
        from matplotlib.patches import Patch

        figure = Figure(figsize=(5.2, 5.6), layout="constrained")
        axes = figure.subplots()
        rows, columns = self.kinds.shape
        axes.imshow(
            self.kinds,
            ListedColormap(_COLOURS),
            vmin=EMPTY,
            vmax=FULL,
            extent=(0, columns * BLOCK, rows * BLOCK, 0),
            aspect="auto",
            interpolation="nearest",
        )
        axes.set(xlabel="key", ylabel="query", xlim=(0, self.shape[1]), ylim=(self.shape[0], 0))
        axes.spines[:].set_visible(False)
        handles = [Patch(color=c, label=name) for c, name in zip(_COLOURS, _NAMES, strict=True)]
        figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
        figure.suptitle(title, fontsize=10)
        figure.savefig(path, dpi=110)
