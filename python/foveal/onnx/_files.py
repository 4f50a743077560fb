"""The pass from file to file. External weights are streamed, and never loaded."""

import contextlib
import errno
import filecmp
import itertools
import math
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError, EncodeError, Message

from . import _pass

_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)  # They name no file.
_CHUNK_BYTES = 1 << 22
_PAGE_BYTES = 1 << 16  # Runtimes map a large weight into memory if it is aligned to this.


@dataclass(frozen=True)
class _Stored:
    file: Path
    offset: int
    length: int


def load(path: Path) -> onnx.ModelProto:
    """The model without its external data, every reference to which is checked and made whole."""
    model = onnx.ModelProto()
    try:
        model.ParseFromString(path.read_bytes())
    except DecodeError as error:
        raise ValueError(f"{path} is not an ONNX model, or is cut short") from error
    for tensor in _external_tensors(model):
        stored = _locate(tensor, path)
        location = next(entry.value for entry in tensor.external_data if entry.key == "location")
        _point(tensor, os.path.normpath(location), stored.offset, stored.length)
    return model


def fuse_file(
    source: Path,
    destination: Path,
    target: str,
    report: Callable[[str], object] | None,
    approve: Callable[[Path], object] | None = None,
) -> set[Path]:
    """`approve` sees the finished model before it takes its name; if it raises, nothing is left.

    Returns the weight files that only the replaced output used. They stay: a copy may need them.
    """
    model = load(source)
    inputs = _files_of(model, source)
    _check_destination(destination, inputs)
    fused = _pass.run(model, target, report, source.absolute().parent)
    earlier = _weight_files(destination) - inputs
    try:
        _save(fused, source, destination, earlier, approve)
    except OSError as error:
        if error.errno not in _WRITE_ERRORS:
            raise
        raise OSError(error.errno, error.strerror, str(destination)) from error
    return earlier - _weight_files(destination)


def _check_destination(destination: Path, inputs: set[Path]) -> None:
    if not destination.parent.is_dir() or (destination.exists() and not destination.is_file()):
        raise ValueError(f"the output {destination} must be a file in a folder that exists")
    if destination.exists() and any(map(destination.samefile, inputs)):
        raise ValueError(f"the output {destination} would overwrite the input")


def _save(
    model: onnx.ModelProto,
    source: Path,
    destination: Path,
    earlier: set[Path],
    approve: Callable[[Path], object] | None,
) -> None:
    """Writes `model`, whose external data lies by `source`, whole or not at all.

    The weights go to a file of a new name, so that one rename swaps the model and its weights.
    If one of the `earlier` output's files holds the same bytes, the model uses that instead.
    """
    draft = destination.with_name(f".foveal-{secrets.token_hex(4)}.tmp")
    with contextlib.ExitStack() as undo:
        if tensors := list(_external_tensors(model)):
            with _create_weight_file(destination) as file:
                weights = Path(file.name)
                undo.callback(weights.unlink, missing_ok=True)
                stored = [_locate(tensor, source) for tensor in tensors]
                # Tied weights share their bytes.
                offsets = {part: _copy(part, file) for part in dict.fromkeys(stored)}
                _flush(file)
            folder = destination.parent.resolve()
            twins = (p for p in earlier if p.parent == folder and filecmp.cmp(p, weights, False))
            if twin := next(twins, None):
                weights.unlink()
            for tensor, part in zip(tensors, stored, strict=True):
                _point(tensor, (twin or weights).name, offsets[part], part.length)
        with draft.open("xb") as file:
            undo.callback(draft.unlink)
            try:
                file.write(model.SerializeToString())
            except EncodeError as error:
                raise ValueError("the model is over 2 GB; use external data") from error
            _flush(file)
        if destination.exists():
            shutil.copymode(destination, draft)
        if approve:
            approve(draft)
        try:
            draft.replace(destination)
        finally:  # Ctrl-C may come just after the rename.
            if not draft.exists():
                undo.pop_all()


def _files_of(model: onnx.ModelProto, path: Path) -> set[Path]:
    return {path.resolve(), *(_locate(tensor, path).file for tensor in _external_tensors(model))}


def _external_tensors(message: Message) -> Iterator[onnx.TensorProto]:
    if isinstance(message, onnx.TensorProto):
        if message.data_location == onnx.TensorProto.EXTERNAL:
            yield message
    elif not isinstance(message, onnx.ValueInfoProto):
        for field, contents in message.ListFields():
            if field.message_type is not None:
                for part in [contents] if isinstance(contents, Message) else contents:
                    yield from _external_tensors(part)


def _locate(tensor: onnx.TensorProto, model_path: Path) -> _Stored:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    problem = f"the external data of '{tensor.name}', {location!r},"
    written = Path(os.path.normpath(location.replace("\0", "?")))
    file = (model_path.parent / written).resolve()
    # A model hub's cache links both the model and its data into one other folder.
    folders = (model_path.parent.resolve(), model_path.resolve().parent)
    if written.is_absolute() or ".." in written.parts or not any(map(file.is_relative_to, folders)):
        raise ValueError(f"{problem} lies outside the model's folder")
    if not file.is_file():
        raise ValueError(f"{problem} is missing")
    size, length = file.stat().st_size, _bytes_of(tensor, problem)
    try:
        offset, declared = (int(entries.get(key, 0)) for key in ("offset", "length"))
    except ValueError:
        raise ValueError(f"{problem} has an offset or a length that is no number") from None
    if declared not in (0, length):  # Runtimes take a length of 0 for none.
        raise ValueError(f"{problem} has a length of {declared}, but its shape needs {length}")
    if offset < 0 or offset + length > size:
        raise ValueError(f"{problem} has {size} bytes, not the {length} from {offset} it should")
    return _Stored(file, offset, length)


def _bytes_of(tensor: onnx.TensorProto, problem: str) -> int:
    try:
        bits = ir.DataType(tensor.data_type).bitwidth
    except (TypeError, ValueError):
        raise ValueError(f"{problem} has a type whose elements have no fixed size") from None
    if any(dim < 0 for dim in tensor.dims):
        raise ValueError(f"{problem} has a negative size")
    return -(-math.prod(tensor.dims) * bits // 8)


def _weight_files(model_path: Path) -> set[Path]:
    try:
        return _files_of(load(model_path), model_path) - {model_path.resolve()}
    except (OSError, ValueError):
        return set()


def _create_weight_file(destination: Path) -> BinaryIO:
    for number in itertools.count():
        with contextlib.suppress(FileExistsError):
            suffix = f".{number}.data" if number else ".data"
            return destination.with_name(destination.name + suffix).open("xb")
    raise AssertionError


def _copy(stored: _Stored, weights: BinaryIO) -> int:
    """Gives the offset of the copy."""
    alignment = _PAGE_BYTES if stored.length >= _PAGE_BYTES else 64
    weights.write(bytes(-weights.tell() % alignment))
    offset = weights.tell()
    with stored.file.open("rb") as file:
        file.seek(stored.offset)
        for done in range(0, stored.length, _CHUNK_BYTES):
            wanted = min(_CHUNK_BYTES, stored.length - done)
            if weights.write(file.read(wanted)) != wanted:
                raise ValueError(f"{stored.file} became shorter while it was read")
    return offset


def _point(tensor: onnx.TensorProto, location: str, offset: int, length: int) -> None:
    del tensor.external_data[:]
    for key, value in ("location", location), ("offset", offset), ("length", length):
        tensor.external_data.add(key=key, value=str(value))


def _flush(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
