"""Random chains of layout operators around attention, and near misses, never change a result.

An axis is a list of factors: small numbers, and the symbols B, S and T.
"""

import math
import random

import numpy as np
import onnx
import pytest
from onnx import helper

from onnx_pass.harness import LOWEST, TARGETS, assert_same, count, fuse, random_feed

SYMBOLS = ["B", "S", "T"]
SIZES = [{"B": 2, "S": 3, "T": 5}, {"B": 1, "S": 1, "T": 1}, {"B": 3, "S": 4, "T": 2}]


class Graph:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.nodes, self.constants, self.inputs = [], [], []
        self.extra_outputs = []
        self.lengths = self.op("Shape", self.input([[symbol] for symbol in SYMBOLS]))

    def op(self, operator, *inputs, **attributes):
        self.nodes.append(helper.make_node(operator, inputs, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, array):
        name = f"c{len(self.constants)}"
        self.constants.append(onnx.numpy_helper.from_array(np.asarray(array), name))
        return name

    def input(self, axes):
        name, shape = f"x{len(self.inputs)}", [factor for axis in axes for factor in axis or [1]]
        self.inputs.append(helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
        return name if len(shape) == len(axes) else self.reshape(name, axes)

    def shape(self, axes, inferred=None):
        parts = []
        for axis in axes:
            length = self.constant([math.prod(f for f in axis if f not in SYMBOLS)])
            for symbol in (f for f in axis if f in SYMBOLS):
                factor = self.op("Gather", self.lengths, self.constant([SYMBOLS.index(symbol)]))
                length = self.op("Mul", length, factor)
            parts.append(self.constant([-1]) if len(parts) == inferred else length)
        return self.op("Concat", *parts, axis=0)

    def reshape(self, value, axes):
        return self.op("Reshape", value, self.shape(axes, self.random.randrange(2 * len(axes))))

    def regrouped(self, axes):
        factors = [factor for axis in axes for factor in axis]
        if self.random.random() < 0.25:  # Mostly gives a layout that no strides describe.
            self.random.shuffle(factors)
        cuts = sorted(self.random.choices(range(len(factors) + 1), k=self.random.randint(1, 4)))
        return [factors[a:b] for a, b in zip([0, *cuts], [*cuts, len(factors)], strict=True)]

    def maybe_share(self, value, axes):
        if self.random.random() < 0.04:
            self.extra_outputs.append((value, len(axes)))
        return value

    def source(self, axes, steps):
        """A value of this shape, at the end of a chain."""
        if steps == 0:
            return self.input(axes)
        operator = self.random.choice(["Reshape", "Reshape", "Transpose", "Transpose", "Expand"])
        if operator == "Reshape":
            value = self.reshape(self.source(self.regrouped(axes), steps - 1), axes)
        elif operator == "Transpose":
            order = self.random.sample(range(len(axes)), len(axes))
            before = [axes[order.index(axis)] for axis in range(len(axes))]
            value = self.op("Transpose", self.source(before, steps - 1), perm=order)
        else:
            before = [[] if self.random.random() < 0.3 else axis for axis in axes]
            value = self.op("Expand", self.source(before, steps - 1), self.shape(axes))
        return self.maybe_share(value, axes)

    def operand(self, outer, matrix, broadcasts):
        outer = [[] if self.random.random() < broadcasts else axis for axis in outer]
        return self.source(outer + matrix, self.random.randint(0, 4))

    def destination(self, value, axes):
        for _ in range(self.random.randint(0, 4)):
            if self.random.random() < 0.5:
                axes = self.regrouped(axes)
                value = self.reshape(value, axes)
            else:
                order = self.random.sample(range(len(axes)), len(axes))
                axes, value = [axes[a] for a in order], self.op("Transpose", value, perm=order)
            self.maybe_share(value, axes)
        return value, len(axes)


def random_model(seed):
    """The model, and how many blocks may be fused."""
    g = Graph(seed)
    choose = g.random.choice
    outer = choose([[], [["B", 2, 3]], [["B"], [2, 3]], [["B"], [2, 2]], [["B"], [3], [2]]])
    queries, keys, dim = choose([["S"], ["S", 2], [3]]), choose([["T"], [2, "T"], ["S"]]), [2, 2]
    miss = choose(["axis", "scale", "shared", "shuffle"]) if g.random.random() < 0.2 else None

    q = g.operand(outer, [queries, dim], broadcasts=0)
    scores = g.op("MatMul", q, g.operand(outer, [dim, keys], broadcasts=0.2))
    scores = g.op("Mul", scores, g.constant(np.float32(-0.5 if miss == "scale" else 0.5)))
    frame = outer
    if g.random.random() < 0.25:
        frame = g.regrouped(outer)
        scores = g.reshape(scores, [*frame, queries, keys])
    if masking := choose([None, "Add", "Where"]):
        mask = g.operand(frame, [choose([queries, []]), keys], broadcasts=0.5)
        if masking == "Add":
            scores = g.op("Add", scores, mask)
        else:
            keep = g.op("Greater", mask, g.constant(np.float32(-0.5)))
            scores = g.op("Where", keep, scores, g.constant(np.float32(LOWEST)))
    if miss == "shuffle":
        scores = g.op("Transpose", g.reshape(scores, [*frame[::-1], keys, queries]))
    if frame is not outer or miss == "shuffle":
        scores = g.reshape(scores, [*outer, queries, keys])
    weights = g.op("Softmax", scores, axis=-2 if miss == "axis" else -1)
    if miss == "shared":
        g.extra_outputs.append((weights, len(outer) + 2))
    result = g.op("MatMul", weights, g.operand(outer, [keys, [3, 2]], broadcasts=0.2))
    last = g.destination(result, [*outer, queries, [3, 2]])

    outputs = [
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * rank)
        for name, rank in dict([last, *g.extra_outputs]).items()
    ]
    graph = helper.make_graph(g.nodes, "random", g.inputs, outputs, g.constants)
    # Scores can be regrouped in a way that cuts across a broadcast, which no strides can follow.
    blocks = [0] if miss else [1] if frame is outer else [0, 1]
    opset = helper.make_opsetid("", choose([13, 18, 23]))
    return helper.make_model(graph, opset_imports=[opset], ir_version=11), blocks


def check(seeds, target):
    for seed in seeds:
        model, blocks = random_model(seed)
        try:
            fused, lines = fuse(model, target)
            assert count(fused, "Attention") in blocks, lines
            assert_same(model, fused, *(random_feed(model, seed, **sizes) for sizes in SIZES))
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise


@pytest.mark.parametrize("target", TARGETS)
def test_random_chains(target):
    check(range(40), target)


@pytest.mark.full
@pytest.mark.parametrize("target", TARGETS)
def test_many_random_chains(target):
    check(range(40, 600), target)
