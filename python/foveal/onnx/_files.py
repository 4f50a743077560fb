"""The pass from file to file. External weights are streamed, and never loaded."""

import contextlib
import errno
import itertools
import os
import re
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import onnx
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
    """The model without its external data, every reference to which is checked."""
    model = onnx.ModelProto()
    try:
        model.ParseFromString(path.read_bytes())
    except DecodeError as error:
        raise ValueError(f"{path} is not an ONNX model, or is cut short") from error
    for tensor in _external_tensors(model):
        _locate(tensor, path)
    return model


def fuse_file(
    source: Path,
    destination: Path,
    target: str,
    report: Callable[[str], object] | None,
    approve: Callable[[Path], object] | None = None,
) -> None:
    """`approve` sees the finished model before it takes its name; if it raises, nothing is left."""
    model = load(source)
    inputs = _files_of(model, source)
    _check_destination(destination, inputs)
    fused = _pass.run(model, target, report, source.absolute().parent)
    try:
        _save(fused, source, destination, inputs, approve)
    except OSError as error:
        if error.errno not in _WRITE_ERRORS:
            raise
        raise OSError(error.errno, error.strerror, str(destination)) from error


def _check_destination(destination: Path, inputs: set[Path]) -> None:
    if not destination.parent.is_dir() or (destination.exists() and not destination.is_file()):
        raise ValueError(f"the output {destination} must be a file in a folder that exists")
    if destination.exists() and any(map(destination.samefile, inputs)):
        raise ValueError(f"the output {destination} would overwrite the input")


def _save(
    model: onnx.ModelProto,
    source: Path,
    destination: Path,
    inputs: set[Path],
    approve: Callable[[Path], object] | None,
) -> None:
    """Writes `model`, whose external data lies by `source`, whole or not at all.

    The weights go to a file of a new name, so that one rename swaps the model and its weights.
    """
    replaced = _own_weight_files(destination) - inputs
    draft = destination.with_name(f".{destination.name}.{secrets.token_hex(4)}.tmp")
    with contextlib.ExitStack() as undo:
        if tensors := list(_external_tensors(model)):
            with _create_weight_file(destination) as weights:
                undo.callback(Path(weights.name).unlink)
                for tensor in tensors:
                    _copy(tensor, _locate(tensor, source), weights)
                _flush(weights)
        with draft.open("xb") as file:
            undo.callback(draft.unlink)
            try:
                file.write(model.SerializeToString())
            except EncodeError as error:
                raise ValueError("the model is over 2 GB; use external data") from error
            _flush(file)
        if approve:
            approve(draft)
        draft.replace(destination)
        undo.pop_all()
    for path in replaced:
        path.unlink(missing_ok=True)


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
    written = Path(os.path.normpath(location))
    file = (model_path.parent / location.replace("\0", "?")).resolve()
    # A model hub's cache links both the model and its data into one other folder.
    folders = (model_path.parent.resolve(), model_path.resolve().parent)
    if written.is_absolute() or ".." in written.parts or not any(map(file.is_relative_to, folders)):
        raise ValueError(f"{problem} lies outside the model's folder")
    if not file.is_file():
        raise ValueError(f"{problem} is missing")
    size = file.stat().st_size
    try:
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", size - offset))
    except ValueError:
        raise ValueError(f"{problem} has an offset or a length that is no number") from None
    if min(offset, length) < 0 or offset + length > size:
        raise ValueError(f"{problem} has {size} bytes, not the {length} from {offset} it should")
    return _Stored(file, offset, length)


def _own_weight_files(destination: Path) -> set[Path]:
    """The weights that an earlier run wrote for the model that is about to be replaced."""
    try:
        files = _files_of(load(destination), destination)
    except (OSError, ValueError):
        return set()
    name = re.compile(re.escape(destination.name) + r"(\.\d+)?\.data")
    folder = destination.parent.resolve()
    return {file for file in files if file.parent == folder and name.fullmatch(file.name)}


def _create_weight_file(destination: Path) -> BinaryIO:
    for number in itertools.count():
        with contextlib.suppress(FileExistsError):
            suffix = f".{number}.data" if number else ".data"
            return destination.with_name(destination.name + suffix).open("xb")
    raise AssertionError


def _copy(tensor: onnx.TensorProto, stored: _Stored, weights: BinaryIO) -> None:
    alignment = _PAGE_BYTES if stored.length >= _PAGE_BYTES else 64
    weights.write(bytes(-weights.tell() % alignment))
    entries = {
        "location": Path(weights.name).name,
        "offset": weights.tell(),
        "length": stored.length,
    }
    with stored.file.open("rb") as file:
        file.seek(stored.offset)
        for done in range(0, stored.length, _CHUNK_BYTES):
            wanted = min(_CHUNK_BYTES, stored.length - done)
            if weights.write(file.read(wanted)) != wanted:
                raise ValueError(f"{stored.file} became shorter while it was read")
    del tensor.external_data[:]
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def _flush(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
