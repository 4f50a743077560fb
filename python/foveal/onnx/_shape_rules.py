"""The type and symbolic shape of the results of operators that move data or compute shapes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from ._fact import Fact, Operands
from ._graph import Unproved
from ._sizes import (
    Dim,
    Measured,
    Size,
    broadcast_dims,
    broadcast_shapes,
    factors,
    may_be_one,
    never_negative,
    padded,
    product,
    quotient,
)

_TO_THE_END = 2**31 - 1  # Exporters write the largest 32-bit or 64-bit integer.


@dataclass(frozen=True)
class Cut:
    """One axis of a Slice, as it is written."""

    axis: int
    start: Dim | None
    end: Dim | None
    step: int

    def indices(self, length: Dim) -> range | None:
        if isinstance(length, int) and isinstance(self.start, int) and isinstance(self.end, int):
            start = max(self.start, -length)  # ONNX clips where Python would give nothing.
            return range(length)[start : self.end : self.step]
        return None

    def bounds(self, length: Dim) -> tuple[Dim | None, Dim | None]:
        """Its start and end, counted from the front. None where that is not known."""
        start, end = (
            _as_length(length + bound)
            # A symbol may be 0, and an end of -0 is the front.
            if bound is not None and never_negative(-bound - 1)
            else _as_length(bound)
            for bound in (self.start, self.end)
        )
        return start, end


def cuts(x: Operands) -> Iterator[Cut]:
    starts, ends = x.sizes(1) or [], x.sizes(2) or []
    axes = x.integers(3) or range(len(starts))
    steps = x.integers(4) or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        yield Cut(range(x[0].rank)[axis], start, end, step)


def _as_length(size: Dim | None) -> Dim | None:
    return size if size is not None and never_negative(size) else None


def _slice(x: Operands) -> Fact:
    shape: list[Dim | None] = list(x[0].dims)
    for cut in cuts(x):
        length = x[0].dims[cut.axis]
        start, end = cut.bounds(length)
        shape[cut.axis] = None
        if (indices := cut.indices(length)) is not None:
            shape[cut.axis] = len(indices)
        elif cut.step == 1 and start is not None and end is not None:
            to_the_end = isinstance(end, int) and end >= _TO_THE_END
            end = length if to_the_end or never_negative(end - length) else end
            count = _as_length(end - start)
            if count is None or never_negative(length - end):
                shape[cut.axis] = count
            else:
                shape[cut.axis] = Size(1, (Measured(x.node.outputs[0], cut.axis, at_most=count),))
    return Fact(x[0].dtype, tuple(shape))


def _split(x: Operands) -> list[Fact]:
    dims, axis, parts = x[0].dims, x.axis(), len(x.node.outputs)
    lengths = x.sizes(1, "split")
    if lengths is None and isinstance(total := dims[axis], int):
        longest = -(-total // parts)
        lengths = [*[longest] * (parts - 1), total - longest * (parts - 1)]
    return [
        Fact(x[0].dtype, (*dims[:axis], _as_length(length), *dims[axis + 1 :]))
        for length in lengths or [quotient(dims[axis], parts)] * parts
    ]


def pads(x: Operands) -> list[tuple[Dim | None, Dim | None]]:
    """What a Pad puts before and after each axis."""
    sizes = x.sizes(1) or []
    axes = x.integers(3) or range(x[0].rank)
    sides: list[tuple[Dim | None, Dim | None]] = [(0, 0)] * x[0].rank
    for axis, before, after in zip(axes, sizes[: len(axes)], sizes[len(axes) :], strict=True):
        sides[axis] = before, after
    return sides


def _pad(x: Operands) -> Fact:
    shape = (
        None if before is None or after is None else _as_length(dim + before + after)
        for dim, (before, after) in zip(x[0].dims, pads(x), strict=True)
    )
    return Fact(x[0].dtype, tuple(shape))


def _reshape(x: Operands) -> Fact:
    shape = [_as_length(size) for size in x.sizes(1) or []]
    if not x.attribute("allowzero"):
        for axis, size in enumerate(shape):
            if size == 0:
                shape[axis] = None if x[0].shape is None else x[0].dims[axis]
    if shape.count(None) == 1 and x[0].shape is not None:
        others = product(size for size in shape if size is not None)
        shape[shape.index(None)] = quotient(product(x[0].dims), others)
    return Fact(x[0].dtype, tuple(shape))


def _expand(x: Operands) -> Fact:
    wanted = [_as_length(size) for size in x.sizes(1) or []]
    rank = max(len(wanted), x[0].rank)
    shape = (
        broadcast_dims(own, size) if size is not None else None if may_be_one(own) else own
        for own, size in zip(
            padded(x[0].dims, rank), [1] * (rank - len(wanted)) + wanted, strict=True
        )
    )
    return Fact(x[0].dtype, tuple(shape))


def _squeeze(x: Operands) -> Fact:
    dims, axes = x[0].dims, x.integers(1, "axes")
    if not axes:
        if any(isinstance(dim, Size) and may_be_one(dim) for dim in dims):
            raise Unproved("the rank depends on the input")
        return Fact(x[0].dtype, tuple(dim for dim in dims if dim != 1))
    gone = {range(len(dims))[axis] for axis in axes}
    return Fact(x[0].dtype, tuple(dim for axis, dim in enumerate(dims) if axis not in gone))


def _unsqueeze(x: Operands) -> Fact:
    shape, axes = list(x[0].dims), x.integers(1, "axes") or []
    for axis in sorted(range(len(shape) + len(axes))[axis] for axis in axes):
        shape.insert(axis, 1)
    return Fact(x[0].dtype, tuple(shape))


def _flatten(x: Operands) -> Fact:
    dims, axis = x[0].dims, x.attribute("axis", 1)
    return Fact(x[0].dtype, (product(dims[:axis]), product(dims[axis:])))


def transpose_order(x: Operands) -> tuple[int, ...]:
    order = tuple(x.attribute("perm") or reversed(range(x[0].rank)))
    if sorted(order) != list(range(x[0].rank)):
        raise Unproved("a Transpose does not fit its input")
    return order


def _concat(x: Operands) -> Fact:
    axis, shapes = x.axis(), [x[index].dims for index in range(len(x.facts))]
    # The other axes are equal on any run that works, so take each in its most useful form.
    shape = [min(dims, key=_complexity) for dims in zip(*shapes, strict=True)]
    shape[axis] = sum((dims[axis] for dims in shapes[1:]), shapes[0][axis])
    return Fact(x[0].dtype, tuple(shape))


def _complexity(dim: Dim) -> tuple[object, ...]:
    return tuple(symbol.key for symbol in factors(dim)[1])


def _gather(x: Operands) -> Fact:
    dims, axis = x[0].dims, x.axis()
    return Fact(x[0].dtype, dims[:axis] + x[1].dims + dims[axis + 1 :])


def _tile(x: Operands) -> Fact:
    repeats = map(_as_length, x.sizes(1) or [])
    shape = (None if n is None else dim * n for dim, n in zip(x[0].dims, repeats, strict=True))
    return Fact(x[0].dtype, tuple(shape))


def _range(x: Operands) -> Fact:
    length = None
    if x[0].dtype in (ir.DataType.INT64, ir.DataType.INT32):
        (start,), (limit,), (step,) = (x.sizes(index) or [None] for index in range(3))
        if start is not None and limit is not None and step == 1:
            length = _as_length(limit - start)
    return Fact(x[0].dtype, (length,))


def _constant_of_shape(x: Operands) -> Fact:
    fill = x.attribute("value")
    dtype = ir.DataType.FLOAT if fill is None else fill.dtype
    return Fact(dtype, tuple(map(_as_length, x.sizes(0) or [])))


def shape_window(x: Operands) -> Sequence[Dim]:
    return x[0].dims[x.attribute("start", 0) : x.attribute("end")]


def _matmul(x: Operands) -> Fact:
    dtype = _shared_type(x)
    if x[0].shape is None or x[1].shape is None:
        return Fact(dtype)
    a, b = x[0].dims, x[1].dims
    return Fact(dtype, broadcast_shapes(a[:-2], b[:-2]) + a[-2:-1] + b[-1:][: len(b) - 1])


def _shared_type(x: Operands) -> ir.DataType | None:
    """Of inputs that must agree, one may come from an operator that nothing is known of."""
    return next((fact.dtype for fact in x.facts if fact and fact.dtype), None)


def einsum_labels(x: Operands) -> tuple[list[str], str]:
    """Each input's letters and the result's. An ellipsis is written out as digits."""
    inputs, arrow, result = x.attribute("equation").replace(" ", "").partition("->")
    if not arrow:
        raise Unproved("an Einsum does not name its result's axes")
    terms = inputs.split(",")
    spare = [
        x[index].rank - len(term) + 3 if "." in term else 0 for index, term in enumerate(terms)
    ]
    digits = "0123456789"[: max(spare)]
    labels = [
        t.replace("...", digits[len(digits) - n :]) for t, n in zip(terms, spare, strict=True)
    ]
    return labels, result.replace("...", digits)


def _einsum(x: Operands) -> Fact:
    inputs, result = einsum_labels(x)
    lengths: dict[str, Dim] = {}
    for index, labels in enumerate(inputs):
        for label, dim in zip(labels, x[index].dims, strict=True):
            lengths[label] = broadcast_dims(lengths.get(label, 1), dim)
    return Fact(x[0].dtype, tuple(lengths[label] for label in result))


def _attention(x: Operands) -> list[Fact]:
    def with_heads(index: int, heads: str) -> tuple[Dim | None, ...]:
        if x[index].rank == 4:
            return x[index].dims
        batch, length, width = x[index].dims
        return (batch, x.attribute(heads), length, quotient(width, x.attribute(heads)))

    q = with_heads(0, "q_num_heads")
    k, v = (with_heads(index, "kv_num_heads") for index in (1, 2))
    new_keys, new_values = (x[index].dims[-2] for index in (1, 2))
    if x.has(4):
        k = (*x[4].dims[:2], x[4].dims[2] + new_keys, x[4].dims[3])
        v = (*x[5].dims[:2], x[5].dims[2] + new_values, x[5].dims[3])
    width = v[3]
    if x[0].rank == 3 and width is not None:
        width *= x.attribute("q_num_heads")
    return [
        Fact(x[0].dtype, (*x[0].dims[:-1], width)),
        Fact(x[1].dtype, k),
        Fact(x[2].dtype, v),
        Fact(x[0].dtype, (*q[:3], k[2])),
    ]


def _elementwise(dtype: Callable[[Operands], ir.DataType | None]) -> Callable[[Operands], Fact]:
    def rule(x: Operands) -> Fact:
        shapes = [x[index] for index in range(len(x.facts))]
        if any(fact.shape is None for fact in shapes):
            return Fact(dtype(x))
        return Fact(dtype(x), broadcast_shapes(*(fact.dims for fact in shapes)))

    return rule


_ARITHMETIC = "Abs Add Div Identity Max Min Mod Mul Neg Reciprocal Sqrt Sub Sum"
_LOGIC = "And Equal Greater GreaterOrEqual Less LessOrEqual Not Or Xor"

RULES: dict[str, Callable[[Operands], Fact | list[Fact]]] = {
    **dict.fromkeys(_ARITHMETIC.split(), _elementwise(_shared_type)),
    **dict.fromkeys(_LOGIC.split(), _elementwise(lambda x: ir.DataType.BOOL)),
    "Attention": _attention,
    "Cast": _elementwise(lambda x: ir.DataType(x.attribute("to"))),
    "CastLike": lambda x: Fact(x[1].dtype, x[0].shape),
    "Concat": _concat,
    "ConstantOfShape": _constant_of_shape,
    "Einsum": _einsum,
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": _gather,
    "MatMul": _matmul,
    "Pad": _pad,
    "Pow": _elementwise(lambda x: x[0].dtype),
    "Range": _range,
    "Reshape": _reshape,
    "Shape": lambda x: Fact(ir.DataType.INT64, (len(shape_window(x)),)),
    "Size": lambda x: Fact(ir.DataType.INT64, ()),
    "Slice": _slice,
    "Split": _split,
    "Squeeze": _squeeze,
    "Tile": _tile,
    "Transpose": lambda x: Fact(x[0].dtype, tuple(x[0].dims[a] for a in transpose_order(x))),
    "Unsqueeze": _unsqueeze,
    "Where": _elementwise(lambda x: x[1].dtype),
}
