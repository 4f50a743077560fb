"""Reads shapes from a CSV file, as people type it and spreadsheets save it."""

import codecs
import csv
import difflib
import io
import re
import unicodedata
import warnings
from collections.abc import Callable, Iterator
from dataclasses import MISSING, dataclass, fields
from decimal import Decimal
from typing import Any

from foveal._dtypes import short_name
from foveal.bench._shapes import SHAPE_KINDS, Shape

_DELIMITERS = ",;\t|"
_YES = {"1", "true", "yes", "y", "x", "wahr", "vrai", "verdadero"}
_NO = {"0", "false", "no", "n", "falsch", "faux", "falso"}
_PLAIN = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?")
_GROUPED = re.compile(r"(\+?[1-9]\d{0,2}([., '\u2019])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")

_Row = tuple[int, list[str]]


def _number(text: str, *, whole: bool) -> Decimal:
    readings = set()
    if _PLAIN.fullmatch(text):
        readings.add(Decimal(text.replace(",", ".")))
    if grouped := _GROUPED.fullmatch(text):
        readings.add(Decimal(f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}"))
    readings = {reading for reading in readings if not whole or reading == int(reading)}
    if len(readings) > 1:
        raise ValueError(
            f"{float(min(readings)):g} or {max(readings):.0f}, with no thousands separator"
        )
    if not readings:
        raise ValueError("a whole number" if whole else "a number")
    return readings.pop()


def _flag(text: str) -> bool:
    word = re.sub(r"[.,]0+$", "", text)
    if word not in _YES | _NO:
        raise ValueError("0 or 1")
    return word in _YES


def _value(column: str, kind: object, text: str) -> object:
    folded = unicodedata.normalize("NFKC", text).casefold()
    try:
        if kind is bool:
            return _flag(folded)
        if kind is int:
            return int(_number(folded, whole=True))
        if kind is float:
            return float(_number(folded, whole=False))
    except ValueError as expected:
        raise ValueError(f"{column} is {text!r}; expected {expected}") from None
    if column.endswith("dtype"):
        return short_name(folded)
    return folded if column == "mask" else text


def _decode(data: bytes) -> str:
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ValueError("this is a workbook; save its sheet as CSV")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8")
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    if "\0" in text:
        raise ValueError("this is not text; save it as CSV in UTF-8")
    return re.sub("[\ufeff\u200b\x1a]", "", text)


def _rows(text: str, delimiter: str) -> Iterator[_Row]:
    """Each row that says something, with its line number."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and not (cells[0].startswith("#") and cells[0] != "#"):
                yield reader.line_num, cells
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num}: {error}") from None


def _key(title: str) -> str:
    """`Head Dim`, `head-dim` and `headDim` all name head_dim."""
    return re.sub(r"[\W_]", "", title.casefold())


def _required(kind: type[Shape]) -> list[str]:
    return [field.name for field in fields(kind) if field.default is MISSING]


@dataclass
class _Header:
    kind: type[Shape]
    line: int
    titles: list[str]
    body: list[_Row]

    @property
    def missing(self) -> list[str]:
        keys = {_key(title) for title in self.titles}
        return [name for name in _required(self.kind) if _key(name) not in keys]


def _find_header(text: str) -> _Header:
    nearest: _Header | None = None
    for delimiter in _DELIMITERS:
        rows = _rows(text, delimiter)
        for line, titles in rows:
            for kind in SHAPE_KINDS:
                header = _Header(kind, line, titles, [])
                if not header.missing:
                    header.body = list(rows)
                    return header
                if nearest is None and len(header.missing) == 1:
                    nearest = header
    if nearest is not None:
        raise ValueError(f"line {nearest.line}: the header has no column {nearest.missing[0]}")
    wanted = "; or ".join(f"{', '.join(_required(k))} for {k.operation}" for k in SHAPE_KINDS)
    raise ValueError(f"no header row: expected the columns {wanted}")


def _columns(header: _Header, warn: Callable[[str], None]) -> dict[int, tuple[str, object]]:
    known = {_key(field.name): (field.name, field.type) for field in fields(header.kind)}
    columns: dict[int, tuple[str, object]] = {}
    for index, title in enumerate(header.titles):
        if column := known.get(_key(title)):
            if column in columns.values():
                raise ValueError(f"line {header.line}: there are two columns {column[0]}")
            columns[index] = column
        elif close := difflib.get_close_matches(_key(title), known, n=1, cutoff=0.7):
            raise ValueError(
                f"line {header.line}: the column {title!r} is unknown; "
                f"did you mean {known[close[0]][0]}?"
            )
        elif title:
            warn(f"the column {title!r} is not used")
    return columns


def _shape(header: _Header, columns: dict[int, tuple[str, object]], cells: list[str]) -> Shape:
    if len(cells) <= max(columns) or any(cells[len(header.titles) :]):
        raise ValueError(f"there are {len(cells)} cells, but the header has {len(header.titles)}")
    values: dict[str, Any] = {
        name: _value(name, kind, cells[index])
        for index, (name, kind) in columns.items()
        if cells[index]
    }
    for name in _required(header.kind):
        if name not in values:
            raise ValueError(f"{name} is empty")
    return header.kind(**values)


def read_shapes(
    data: bytes, source: str, warn: Callable[[str], None] = warnings.warn
) -> list[Shape]:
    """The header's columns, the fields of a shape, say which operation the file is for."""
    try:
        header = _find_header(_decode(data))
        columns = _columns(header, lambda text: warn(f"{source}: {text}"))
        shapes = []
        for line, cells in header.body:
            try:
                if cells != header.titles:
                    shapes.append(_shape(header, columns, cells))
            except ValueError as error:
                raise ValueError(f"line {line}: {error}") from None
        if not shapes:
            raise ValueError("there are no shapes under the header")
    except ValueError as error:
        raise ValueError(f"{source}: {error}") from None
    return shapes
