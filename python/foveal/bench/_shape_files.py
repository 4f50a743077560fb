"""Reads shapes from a CSV file."""

import csv
import difflib
import io
from collections.abc import Callable, Sequence
from dataclasses import MISSING, fields
from typing import Any

from foveal._dtypes import short_name
from foveal.bench._shapes import SHAPE_KINDS, Shape

_FLAGS = {"1": True, "true": True, "0": False, "false": False}
_READERS: dict[Any, tuple[Callable[[str], Any], str]] = {
    int: (int, "a whole number, in digits alone"),
    float: (float, "a number, with a point before any decimals"),
    bool: (lambda text: _FLAGS[text.casefold()], "1, 0, true or false"),
    str: (str, "text"),
}


def _required(kind: type[Shape]) -> list[str]:
    return [field.name for field in fields(kind) if field.default is MISSING]


def _kind_of(header: Sequence[str]) -> type[Shape]:
    if any(mark in column for column in header for mark in ";\t"):
        raise ValueError("the header has semicolons or tabs; expected commas between the columns")

    def known(kind: type[Shape]) -> list[str]:
        return [field.name for field in fields(kind)]

    kind = max(SHAPE_KINDS, key=lambda kind: len(set(header) & set(known(kind))))
    if not set(header) & set(known(kind)):
        raise ValueError("this row names no column; expected a header, such as m,n,k")
    for column in filter(None, header):
        if header.count(column) > 1:
            raise ValueError(f"the header has two columns {column}")
        if column not in known(kind):
            choices = difflib.get_close_matches(column, known(kind), 1) or known(kind)
            raise ValueError(f"the column {column!r} is unknown; expected {', '.join(choices)}")
    if missing := [name for name in _required(kind) if name not in header]:
        raise ValueError(f"the header has no column {', '.join(missing)}")
    return kind


def _shape(kind: type[Shape], header: Sequence[str], cells: Sequence[str]) -> Shape:
    if len(cells) != len(header):
        raise ValueError(f"there are {len(cells)} cells; expected the header's {len(header)}")
    types = {field.name: field.type for field in fields(kind)}
    values: dict[str, Any] = {}
    for column, cell in zip(header, cells, strict=True):
        if not cell:
            continue
        if not column:
            raise ValueError(f"{cell!r} is in a column that has no name")
        read, expected = _READERS[types[column]]
        try:
            values[column] = short_name(cell) if column.endswith("dtype") else read(cell)
        except (ValueError, KeyError):
            raise ValueError(f"{column} is {cell!r}; expected {expected}") from None
    if empty := [name for name in _required(kind) if name not in values]:
        raise ValueError(f"{empty[0]} is empty")
    return kind(**values)


def read_shapes(data: bytes, source: str) -> list[Shape]:
    """`source` names the file in messages."""
    try:
        reader = csv.reader(io.StringIO(data.decode("utf-8-sig"), newline=""), strict=True)
    except UnicodeDecodeError:
        raise ValueError(f'{source}: this is not UTF-8 text; save it as "CSV UTF-8"') from None
    rows = filter(any, ([cell.strip() for cell in row] for row in reader))
    try:
        header = [column.casefold() for column in next(rows, [])]
        kind = _kind_of(header)
        shapes = [_shape(kind, header, cells) for cells in rows]
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{source}: line {max(reader.line_num, 1)}: {error}") from None
    if not shapes:
        raise ValueError(f"{source}: there are no shapes below the header")
    return shapes
