"""Finds attention in ONNX models and fuses it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from foveal import _core

if TYPE_CHECKING:
    from onnx import ModelProto

__all__ = ["fuse", "fuse_file", "library_path"]


def fuse(
    model: ModelProto,
    target: Literal["onnx", "foveal"] = "onnx",
    *,
    report: Callable[[str], object] | None = None,
) -> ModelProto:
    """Returns a copy of `model` in which each attention block is one node.

    The target "onnx" writes the standard operator, and converts the model to opset 23. The target
    "foveal" writes the operator of `library_path()`, which also does the transposes and
    broadcasts around it. `report` is called with a line for each block: what was folded into it,
    or why it was left. References to external data are kept as they are.
    """
    with _needs_onnx():
        from . import _pass
    return _pass.run(model, target, report)


def fuse_file(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    target: Literal["onnx", "foveal"] = "onnx",
    *,
    report: Callable[[str], object] | None = None,
) -> None:
    """`fuse` from file to file. External weights are copied beside `destination`, never loaded.

    `destination` appears whole or not at all.
    """
    with _needs_onnx():
        from . import _files
    _files.fuse_file(Path(source), Path(destination), target, report)


def library_path() -> str:
    """The operator library, for `onnxruntime.SessionOptions.register_custom_ops_library`."""
    return str(Path(_core.__file__).with_name("libfoveal_onnxruntime.so"))


@contextlib.contextmanager
def _needs_onnx() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        message = f"foveal.onnx needs the package {error.name}: pip install 'foveal[onnx]'"
        raise ModuleNotFoundError(message, name=error.name) from error
