"""What is known of one value, and a node's view of what is known of its inputs."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx_ir as ir

from ._graph import Unproved, attribute
from ._sizes import Dim, Shape, Size

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]

MAX_CONTENTS = 64  # Shapes, axes and scalars; weights are never read.


@dataclass(frozen=True)
class Fact:
    dtype: ir.DataType | None = None
    shape: tuple[Dim | None, ...] | None = None  # Only a rule's result may hold None.
    # Integers and booleans are objects: an int, a bool, a Size, or None where it is unknown.
    contents: Array | None = None

    @property
    def dims(self) -> Shape:
        dims = tuple(dim for dim in self.shape or () if dim is not None)
        if dims != self.shape:
            raise Unproved("a shape is unknown")
        return dims

    @property
    def rank(self) -> int:
        return len(self.dims)

    def with_shape(self, shape: Shape) -> "Fact":
        return Fact(self.dtype, shape)

    def numbers(self) -> Array | None:
        """The contents in their own type, if all are constant."""
        if self.contents is None or self.dtype is None:
            return None
        if any(element is None or isinstance(element, Size) for element in self.contents.flat):
            return None
        return self.contents.astype(self.dtype.numpy())


def as_contents(array: Array, dtype: ir.DataType) -> Array | None:
    if dtype in (ir.DataType.INT64, ir.DataType.INT32, ir.DataType.BOOL):
        return np.array(array.tolist(), object).reshape(array.shape)
    return array.astype(dtype.numpy()) if dtype.is_floating_point() else None


@dataclass(frozen=True)
class Operands:
    node: ir.Node
    facts: list[Fact | None]

    def __getitem__(self, index: int) -> Fact:
        fact = self.facts[index]
        if fact is None:
            raise Unproved("an input is missing")
        return fact

    def has(self, index: int) -> bool:
        return index < len(self.facts) and self.facts[index] is not None

    def attribute(self, name: str, default: Any = None) -> Any:
        return attribute(self.node, name, default)

    def axis(self, default: int = 0) -> int:
        return range(self[0].rank)[int(self.attribute("axis", default))]

    def sizes(self, index: int, name: str = "") -> list[Dim | None] | None:
        """A list that older opsets give as the attribute `name`. None if it is not given."""
        if not self.has(index):
            listed = self.attribute(name)
            return None if listed is None else list(listed)
        fact = self[index]
        if fact.contents is not None:
            return list(fact.contents.flat)
        (length,) = fact.dims or (1,)
        if not isinstance(length, int) or length > MAX_CONTENTS:
            raise Unproved("a list has an unknown length")
        return [None] * length

    def integers(self, index: int, name: str = "") -> list[int] | None:
        sizes = self.sizes(index, name)
        integers = [size for size in sizes or () if isinstance(size, int)]
        if sizes is not None and len(integers) != len(sizes):
            raise Unproved("a list is not constant")
        return None if sizes is None else integers
