"""The results of ONNX Runtime's own operators, which its optimisers and quantisers leave in models.

ONNX's inference does not know them, and a block behind one is fused only if its shapes are known.
"""

from collections.abc import Callable

import onnx_ir as ir

from ._fact import Fact, Operands
from ._sizes import Dim, Shape, broadcast_shapes

Rule = Callable[[Operands], list[Fact]]

FUSED_MATMULS = ("com.microsoft.FusedMatMul", "com.microsoft.TransposeMatMul")


def matmul_order(x: Operands, index: int) -> tuple[int, ...]:
    """How a fused MatMul transposes an input before it multiplies."""
    order = list(range(x[index].rank))
    if x.attribute(f"transBatch{'AB'[index]}"):
        order.insert(-1, order.pop(0))
    if x.attribute(f"trans{'AB'[index]}"):
        order[-2:] = order[:-3:-1]
    return tuple(order)


def _fused_matmul(x: Operands) -> list[Fact]:
    a, b = (tuple(x[i].dims[axis] for axis in matmul_order(x, i)) for i in (0, 1))
    return [Fact(x[0].dtype, (*broadcast_shapes(a[:-2], b[:-2]), a[-2], b[-2:][1]))]


def _like_first(typed_as: int = 0) -> Rule:
    return lambda x: [Fact(x[typed_as].dtype, x[0].shape)]


def _with_width(width: Callable[[Operands], Dim | None], typed_as: int = 0) -> Rule:
    return lambda x: [Fact(x[typed_as].dtype, (*x[0].dims[:-1], width(x)))]


def _skip_normalization(x: Operands) -> list[Fact]:
    return [x[0].with_shape(x[0].dims), Fact(), Fact(), x[0].with_shape(x[0].dims)]


def _embed_normalization(x: Operands) -> list[Fact]:
    embedded = x[2].with_shape(x[0].dims + x[2].dims[1:])
    return [embedded, Fact(ir.DataType.INT32, x[0].dims[:1]), embedded]


def _columns(x: Operands) -> Dim:
    _, columns = x[1].dims
    return columns


def _gather_quantized(x: Operands) -> list[Fact]:
    # Its rows may be packed, so their width is not that of the table.
    dims: Shape = x[0].dims
    axis = range(len(dims))[x.attribute("gather_axis", 0)]
    shape = dims[:axis] + x[1].dims + dims[axis + 1 :]
    return [Fact(x[2].dtype, (*shape[:-1], None))]


_ELEMENTWISE = (
    "BiasAdd BiasDropout BiasGelu BiasSoftmax FastGelu Gelu GroupNorm MoE QMoE QuickGelu "
    "RotaryEmbedding SkipGroupNorm Trilu"
)
_MICROSOFT: dict[str, Rule] = {
    **dict.fromkeys(_ELEMENTWISE.split(), _like_first()),
    **dict.fromkeys(("MatMulNBits", "MatMulBnb4"), _with_width(lambda x: x.attribute("N"))),
    **dict.fromkeys(("Attention", "GroupQueryAttention"), _with_width(lambda x: None)),
    "BiasSplitGelu": _with_width(lambda x: None),
    "DequantizeLinear": _like_first(typed_as=1),
    "DynamicQuantizeMatMul": _with_width(_columns),
    "EmbedLayerNormalization": _embed_normalization,
    "GatherBlockQuantized": _gather_quantized,
    "GemmFastGelu": _with_width(_columns),
    "MatMulIntegerToFloat": _with_width(_columns, typed_as=2),
    "MultiHeadAttention": lambda x: [Fact(x[0].dtype, (*x[0].dims[:2], None))],
    "QuantizeLinear": _like_first(typed_as=2),
    "SkipLayerNormalization": _skip_normalization,
    "SkipSimplifiedLayerNormalization": _skip_normalization,
}

RULES: dict[str, Rule] = {
    **{f"com.microsoft.{name}": rule for name, rule in _MICROSOFT.items()},
    **dict.fromkeys(FUSED_MATMULS, _fused_matmul),
    # The runtime has these in the standard's domain, at every opset.
    "LayerNormalization": _like_first(typed_as=1),
    "SimplifiedLayerNormalization": _like_first(typed_as=1),
}
