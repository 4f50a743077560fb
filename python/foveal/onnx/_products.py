"""Reads a MatMul or an Einsum as a batched product of two matrices."""

from dataclasses import dataclass

import onnx_ir as ir

from ._chains import Operand
from ._contrib_rules import FUSED_MATMULS, matmul_order
from ._graph import FLOATS, Unproved, attribute, describe, kind, required_input
from ._inference import Facts
from ._shape_rules import einsum_labels
from ._sizes import Shape
from ._views import Step, Transpose

PRODUCTS = ("MatMul", "Einsum", *FUSED_MATMULS)


@dataclass(frozen=True)
class Product:
    """[..., m, k] times [..., n, k] transposed; `steps` lead from [..., m, n] to the result."""

    left: Operand
    right: Operand
    shape: Shape
    steps: tuple[Step, ...] = ()
    factor: float = 1.0


def swap_last(rank: int) -> Transpose:
    return Transpose((*range(rank - 2), rank - 1, rank - 2))


def read_product(node: ir.Node | None, left: ir.Value | None, facts: Facts) -> Product:
    """If `left` is given, the product must have it on the left, or be free to."""
    assert node is not None
    values = [required_input(node, index) for index in range(len(node.inputs))]
    if len(values) != 2 or min(len(facts.shape(value)) for value in values) < 2:
        raise Unproved(f"{describe(node)} is not a product of two matrices")
    if facts.dtype(values[0]) not in FLOATS:
        raise Unproved(f"{describe(node)} is not a product of floats")
    shape = facts.shape(node.outputs[0])
    if kind(node) != "Einsum":
        if left not in (None, values[0]):
            raise Unproved(f"{describe(node)} does not sum over the keys")
        orders = (matmul_order(facts.operands(node), index) for index in (0, 1))
        one, other = (
            Operand(value, () if list(order) == sorted(order) else (Transpose(order),))
            for value, order in zip(values, orders, strict=True)
        )
        other = other.then(swap_last(len(facts.shape(values[1]))))
        return Product(one, other, shape, factor=attribute(node, "alpha", 1.0))

    (a, b), result = einsum_labels(facts.operands(node))
    if (left is None and result[-1:] not in b) or left is values[1]:
        a, b, values = b, a, values[::-1]
    summed, rows, columns = set(a) - set(result), set(a) - set(b), set(b) - set(a)
    outer = [label for label in a if label in b and label in result]
    outer = outer if left else [label for label in result if label in outer]
    if any(len(labels) != 1 for labels in (summed, rows, columns)) or len(a) != len(outer) + 2:
        raise Unproved(f"{describe(node)} is not a batched product of matrices")
    own = [*outer, *rows, *columns]
    lengths = {facts.shape(v)[t.find(min(summed))] for v, t in zip(values, (a, b), strict=True)}
    if len(b) != len(a) or sorted(own) != sorted(result) or len(lengths) != 1:
        raise Unproved(f"{describe(node)} is not a batched product of matrices")
    return Product(
        Operand(values[0], _reorder(a, [*outer, *rows, *summed])),
        Operand(values[1], _reorder(b, [*outer, *columns, *summed])),
        tuple(shape[result.index(label)] for label in own),
        _reorder("".join(own), list(result)),
    )


def _reorder(labels: str, wanted: list[str]) -> tuple[Step, ...]:
    return () if list(labels) == wanted else (Transpose(tuple(map(labels.index, wanted))),)
