"""Small OpenVINO models, and ways to hold a fused one to its original."""

import numpy as np
import openvino as ov
import openvino.opset13 as ops
from openvino.op.util import Variable, VariableInfo
from openvino.utils.node_factory import NodeFactory

from foveal.integrations.openvino import fuse

CORE = ov.Core()
EXACT = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32"}
HEADS, KV_HEADS, DIM = 4, 2, 8


def sdpa(*inputs, causal=False):
    inputs = [ops.constant(x) if isinstance(x, np.ndarray | np.generic) else x for x in inputs]
    return NodeFactory("opset13").create("ScaledDotProductAttention", inputs, {"causal": causal})


def ints(*numbers):
    return np.array(numbers, np.int64)


def sizes_of(value, *axes):
    return ops.gather(ops.shape_of(value), ints(*axes), np.int64(0))


def normal(*shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def model_of(function, arrays, dynamic=True):
    """A parameter for each array. If `dynamic`, only last axes and those of size 1 are static."""
    shapes = [[-1 if dynamic and n > 1 else n for n in x.shape[:-1]] for x in arrays]
    parameters = [
        ops.parameter([*shape, *x.shape[-1:]], x.dtype)
        for shape, x in zip(shapes, arrays, strict=True)
    ]
    results = function(*parameters)
    return ov.Model(list(results) if isinstance(results, tuple) else [results], parameters)


def request_for(model, **config):
    return CORE.compile_model(model, "CPU", EXACT | config).create_infer_request()


def run(model, arrays):
    return request_for(model).infer(arrays).to_tuple()


def kinds_in(model):
    return [node.get_type_name() for node in model.get_ordered_ops()]


def fused(model, **options):
    """A copy, in which every attention must be fused."""
    copy = model.clone()
    outcomes = fuse(copy, **options)
    assert outcomes and all(outcome.fused for outcome in outcomes), outcomes
    return copy


def assert_close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5, equal_nan=False, strict=True)


def check(function, arrays, dynamic=True):
    """Returns the fused model."""
    model = model_of(function, arrays, dynamic)
    ours = fused(model)
    assert_close(run(ours, arrays), run(model, arrays))
    return ours


def repeat_heads(x, times):
    """As transformers spells it."""
    heads = x.get_output_partial_shape(0)[1].get_length()
    shape = ops.concat([sizes_of(x, 0, 1), ints(times), sizes_of(x, 2, 3)], 0)
    wide = ops.broadcast(ops.unsqueeze(x, np.int64(2)), shape, broadcast_spec="BIDIRECTIONAL")
    return ops.reshape(wide, ints(0, heads * times, -1, DIM), True)


def decoder(order=(0, 2, 1, 3), kv_heads=KV_HEADS, beams=True, attend=None, start=0, shapes=True):
    """A stateful layer, as optimum-intel exports one. `order` leads from bshd to the states' axes.

    It takes q, k and v as bshd, and beam_idx. With `shapes` it also gives those that exports read.
    """
    q, k, v = (ops.parameter([-1, -1, n, DIM], np.float32) for n in (HEADS, kv_heads, kv_heads))
    beam_idx = ops.parameter([-1], np.int32)
    to_bhsd = ints(*(order.index(axis) for axis in (0, 2, 1, 3)))
    sinks, sides, sizes = [], [], []
    for name, new in ("key", k), ("value", v):
        info = VariableInfo()
        info.variable_id, info.data_type = name, ov.Type.f32
        info.data_shape = ov.PartialShape([(-1, -1, kv_heads, DIM)[axis] for axis in order])
        variable = Variable(info)
        empty = [sizes_of(q, 0), ints(start), ints(kv_heads), ints(DIM)]
        zeros = ops.broadcast(np.float32(0), ops.concat([empty[axis] for axis in order], 0))
        past = ops.read_value(zeros, variable)
        if beams:
            past = ops.gather(past, beam_idx, np.int64(order.index(0)))
        present = ops.concat([past, ops.transpose(new, ints(*order))], order.index(1))
        sinks.append(ops.assign(present, variable))
        side = present if list(to_bhsd) == [0, 1, 2, 3] else ops.transpose(present, to_bhsd)
        sides.append(repeat_heads(side, HEADS // kv_heads) if kv_heads < HEADS else side)
        sizes += [ops.shape_of(x) for x in (past, present, sides[-1])]

    def positions(begin, end):
        return ops.range(ops.squeeze(begin, 0), ops.squeeze(end, 0), np.int64(1), "i64")

    before, length = (ops.gather(x, ints(order.index(1)), np.int64(0)) for x in sizes[:2])
    seen = ops.less_equal(positions(ints(0), length), ops.unsqueeze(positions(before, length), 1))
    mask = ops.select(ops.unsqueeze(seen, ints(0, 1)), np.float32(0), np.float32(-65504))
    out = (attend or sdpa)(ops.transpose(q, ints(0, 2, 1, 3)), *sides, mask)
    results = [ops.transpose(out, ints(0, 2, 1, 3)), ops.concat(sizes, 0)][: 1 + shapes]
    return ov.Model([ops.result(x) for x in results], sinks, [q, k, v, beam_idx])


def step(rng, tokens, beam_idx, kv_heads=KV_HEADS):
    """Inputs for `decoder`."""
    shapes = [(len(beam_idx), tokens, n, DIM) for n in (HEADS, kv_heads, kv_heads)]
    return [*(rng.standard_normal(x, np.float32) for x in shapes), np.array(beam_idx, np.int32)]


class Reference:
    """What `decoder` computes, in float64."""

    def __init__(self):
        self.past = None

    def infer(self, inputs):
        q, *new, beam_idx = inputs
        new = np.array(new, np.float64)
        joined = [new] if self.past is None else [self.past[:, beam_idx], new]
        self.past = np.concatenate(joined, 2)
        k, v = np.repeat(self.past, HEADS // new.shape[3], 3)
        scores = np.einsum("bqhd,bkhd->bhqk", q, k) / np.sqrt(DIM)
        weights = np.exp(scores) * np.tri(q.shape[1], k.shape[1], k.shape[1] - q.shape[1])
        out = np.einsum("bhqk,bkhd->bqhd", weights / weights.sum(-1, keepdims=True), v)
        return out.astype(np.float32)
