"""Reads the standard Attention operator as a block."""

import math

import onnx_ir as ir

from ._block import Added, Band, Block, Chosen
from ._builder import Builder
from ._chains import Operand, shape_of
from ._graph import Unproved, attribute, optional_input, required_input, used_output
from ._sizes import Dim, quotient
from ._views import SWAP_HEADS, Expand, Reshape, Step, Transpose

_MASK, _PAST_KEY, _PAST_VALUE, _KV_LENS = 3, 4, 5, 6  # Inputs.
_SCORES = 3  # An output.


def uses_only_the_basics(node: ir.Node) -> bool:
    """Whether it has no cache, no window and one output, like the nodes that we write."""
    inputs = any(value is not None for value in node.inputs[_PAST_KEY:])
    outputs = any(used_output(node, index) for index in range(1, len(node.outputs)))
    window = any(attribute(node, f"{side}_window_size", -1) >= 0 for side in ("left", "right"))
    return not (inputs or outputs or window)


def read_attention(node: ir.Node, build: Builder) -> tuple[Block, dict[ir.Value, ir.Value]]:
    """The block, and plain nodes to stand in for the outputs that are not its result."""
    facts = build.facts
    q, k, v = (_with_heads(node, index, build) for index in range(3))
    batch, heads, queries, dim = shape_of(q, facts)
    scale = attribute(node, "scale")
    if scale is None and isinstance(dim, int) and dim > 0:
        scale = dim**-0.5
    if scale is None or not 0 < scale < math.inf:
        raise Unproved("its scale is not a positive constant")

    stand_ins = {}
    k, v = (
        _joined(new, optional_input(node, i), build)
        for new, i in ((k, _PAST_KEY), (v, _PAST_VALUE))
    )
    for index, operand in (1, k), (2, v):
        if present := used_output(node, index):
            stand_ins[present] = build.apply(operand.value, operand.steps)
    k, v = (_repeated(operand, heads, build) for operand in (k, v))
    *_, keys, value_dim = shape_of(v, facts)
    flattened: tuple[Step, ...] = ()
    if len(facts.shape(required_input(node, 0))) == 3:
        flattened = (SWAP_HEADS, Reshape((batch, queries, heads * value_dim)))
    block = Block(
        q,
        k,
        v,
        result=Operand(node.outputs[0], flattened),
        shape=(batch, heads, queries, value_dim),
        keys=keys,
        scale=scale,
        softcap=max(attribute(node, "softcap", 0.0), 0.0) or None,
        masks=_masks(node, keys, build),
        band=_band(node, build),
        kv_lens=optional_input(node, _KV_LENS),
        guarded=True,
        standard=True,
    )
    if scores := used_output(node, _SCORES):
        stand_ins[scores] = _score_matrix(block, attribute(node, "qk_matmul_output_mode", 0), build)
    return block, stand_ins


def _with_heads(node: ir.Node, index: int, build: Builder) -> Operand:
    value = required_input(node, index)
    shape = build.facts.shape(value)
    if len(shape) == 4:
        return Operand(value)
    heads = attribute(node, "kv_num_heads" if index else "q_num_heads", 0)
    dim = quotient(shape[-1], heads) if len(shape) == 3 and heads > 0 else None
    if dim is None:
        raise Unproved(f"'{value.name}' cannot be split into heads")
    return Operand(value, (Reshape((*shape[:2], heads, dim)), SWAP_HEADS))


def _joined(new: Operand, past: ir.Value | None, build: Builder) -> Operand:
    if past is None:
        return new
    return Operand(build.op("Concat", past, build.apply(new.value, new.steps), axis=2))


def _repeated(operand: Operand, heads: Dim, build: Builder) -> Operand:
    batch, own, keys, dim = shape_of(operand, build.facts)
    group = quotient(heads, own)
    if group is None:
        raise Unproved("its heads are not known to be a multiple of its key heads")
    if group == 1:
        return operand
    return operand.then(
        Reshape((batch, own, 1, keys, dim)),
        Expand((batch, own, group, keys, dim)),
        Reshape((batch, heads, keys, dim)),
    )


def _masks(node: ir.Node, keys: Dim, build: Builder) -> list[Added | Chosen]:
    mask, dtype = optional_input(node, _MASK), build.facts.dtype(required_input(node, 0))
    if mask is None:
        return []
    shape, boolean = build.facts.shape(mask), build.facts.dtype(mask) == ir.DataType.BOOL
    if not 0 < len(shape) <= 4:
        raise Unproved(f"its mask has rank {len(shape)}")
    if not boolean:
        mask = build.cast(mask, dtype)
    if build.facts.opset >= 24 and shape[-1] != keys:  # A short mask hides the keys past its end.
        if dtype == ir.DataType.BFLOAT16 and not boolean:  # ONNX Runtime cannot pad that.
            mask = build.cast(mask, ir.DataType.FLOAT)
        pads = build.sizes([0] * (2 * len(shape) - 1) + [keys - shape[-1]])
        hidden = build.constant(False if boolean else -math.inf, build.facts.dtype(mask))
        short, mask = mask, build.op("Pad", mask, pads, hidden)
        build.annotate(mask, build.facts[short].with_shape((*shape[:-1], keys)))
    return [Chosen(mask, True, -math.inf, dtype) if boolean else Added(mask)]


def _band(node: ir.Node, build: Builder) -> Band | None:
    left, right = (attribute(node, f"{side}_window_size", -1) for side in ("left", "right"))
    if attribute(node, "is_causal"):
        right = 0
    if left < 0 and right < 0:
        return None
    offset: Dim | None = None if optional_input(node, _KV_LENS) else 0
    if past := optional_input(node, _PAST_KEY):
        offset = build.facts.shape(past)[2]
    return Band(left if left >= 0 else None, right if right >= 0 else None, offset)


def _score_matrix(block: Block, stage: int, build: Builder) -> ir.Value:
    """The fourth output, unfused: 0 scaled, 1 capped, 2 masked, 3 as probabilities."""
    dtype = build.facts.dtype(block.q.value)
    wide = ir.DataType.DOUBLE if dtype == ir.DataType.DOUBLE else ir.DataType.FLOAT

    def number(value: float) -> ir.Value:
        return build.constant(value, wide)

    q = build.apply(build.cast(block.q.value, wide), block.q.steps)
    k = build.apply(build.cast(block.k.value, wide), (*block.k.steps, Transpose((0, 1, 3, 2))))
    scores = build.op("Mul", build.op("MatMul", q, k), number(block.scale))
    if stage >= 1 and block.softcap:
        squashed = build.op("Tanh", build.op("Div", scores, number(block.softcap)))
        scores = build.op("Mul", squashed, number(block.softcap))
    if stage >= 2:
        admitted = _admitted(block, build)
        for mask in block.masks:
            if isinstance(mask, Added):
                scores = build.op("Add", scores, build.cast(mask.value, wide))
            else:
                admitted.append(mask.value)
        for condition in admitted:
            scores = build.op("Where", condition, scores, number(-math.inf))
    if stage == 3:
        best = build.op("ReduceMax", scores, build.constant([-1]))
        no_key = build.op("Equal", best, number(-math.inf))
        scores = build.op("Where", no_key, number(0), build.op("Softmax", scores, axis=-1))
    return build.cast(scores, dtype)


def _admitted(block: Block, build: Builder) -> list[ir.Value]:
    """The conditions that the lengths and the band put on each pair of a query and a key."""

    def indices(length: Dim) -> ir.Value:
        limit = build.op("Squeeze", build.sizes([length]))
        return build.op("Range", build.constant(0), limit, build.constant(1))

    def stood_up(vector: ir.Value, rank: int) -> ir.Value:
        return build.op("Unsqueeze", vector, build.constant(list(range(1, rank))))

    queries, keys = block.shape[2], indices(block.keys)
    valid = stood_up(block.kv_lens, 4) if block.kv_lens else build.sizes([block.keys])
    conditions = [build.op("Less", keys, valid)] if block.kv_lens else []
    if band := block.band:
        offset = build.op("Sub", valid, build.sizes([queries]))
        if band.offset is not None:
            offset = build.sizes([band.offset])
        ahead = build.op("Sub", keys, build.op("Add", stood_up(indices(queries), 2), offset))
        if band.left is not None:
            conditions.append(build.op("GreaterOrEqual", ahead, build.constant(-band.left)))
        if band.right is not None:
            conditions.append(build.op("LessOrEqual", ahead, build.constant(band.right)))
    return conditions
