"""Show this machine's devices, the back ends that run on them, and the kernel cache."""

import argparse
from collections.abc import Mapping
from typing import Any

from rich.table import Table
from rich.text import Text

import foveal
from foveal import _core
from foveal._cli import _terminal

_MIB = 1 << 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def _device(name: str) -> str:
    model = foveal.device_model(name)
    units = "cores" if model.backend == "cpu" else "compute units"
    return f"{name}: {model.name}, {model.compute_units} {units}"


def _backend(status: Mapping[str, Any]) -> Text:
    if not status["devices"]:
        return Text(f"not available: {status['missing']}", "yellow")
    return Text("\n".join(_device(str(device)) for device in status["devices"]), "green")


def _kernels(cache: dict[str, Any]) -> dict[str, Text]:
    rows = {
        "compiler": Text(cache["compiler"] or f"not available: {cache['compiler_missing']}"),
        "cache": Text("none: no folder is private to this user; set FOVEAL_CACHE_DIR"),
        "bundle": Text("none (FOVEAL_BUNDLE is not set)"),
    }
    if cache["folder"]:
        size = f"{cache['bytes'] / _MIB:.1f} of {cache['max_bytes'] / _MIB:.0f} MiB"
        rows["cache"] = Text(f"{cache['folder']}: {cache['entries']} kernels, {size}")
    if cache["bundle_error"]:
        rows["bundle"] = Text(f"not usable: {cache['bundle_error']}", "red")
    elif cache["bundle"]:
        rows["bundle"] = Text(f"{cache['bundle']}: {cache['bundle_entries']} kernels")
    return rows


def run(args: argparse.Namespace) -> int:
    sections: dict[str, dict[str, Text]] = {
        "Back ends": {status["backend"]: _backend(status) for status in _core.backend_status()},
        "GPU kernels": _kernels(_core.kernel_cache_status()),
    }
    console = _terminal.console()
    console.print(f"foveal {foveal.__version__}")
    for title, rows in sections.items():
        table = Table(box=None, show_header=False, padding=(0, 0, 0, 2))
        table.add_column(min_width=8)
        table.add_column(overflow="fold")
        for name, text in rows.items():
            table.add_row(name, text)
        console.print(f"\n[bold]{title}", table)
    console.print(f"\nBuilt-in models for `foveal plan`: {', '.join(foveal.device_model_names())}")
    return 0
