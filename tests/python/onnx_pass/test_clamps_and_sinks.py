"""Clamps of the scores and attention sinks, however they are spelled."""

import numpy as np
import pytest

from onnx_pass.harness import LOWEST, TARGETS, attention_attributes, count, fuse
from onnx_pass.spelling import QKV, SCORES, WEIGH, fused_and_same, model_of

pytestmark = pytest.mark.parametrize("target", TARGETS)

INPUTS = f"{QKV}, bool[B,1,S,T] keep, float[B,1,S,T] bias"
MASKINGS = [
    "a = Identity(s)",
    "m = Where(keep, zero, lowest) a = Add(s, m)",
    "m = Where(keep, zero, hidden) a = Add(s, m)",
    "m = Where(keep, zero, lowest) b = Add(s, m) c = Add(b, m) a = Add(c, bias)",
    "a = Where(keep, s, hidden)",
]


@pytest.mark.parametrize("masking", MASKINGS)
@pytest.mark.parametrize(
    "clamp",
    [
        "z = Max(a, lowest)",
        "z = Max(billion, a)",
        "z = Clip(a, lowest)",
        "z = Clip(a, lowest, highest)",
        "low = Less(a, lowest) z = Where(low, lowest, a)",
        "low = IsInf<detect_positive=0>(a) z = Where(low, lowest, a)",
        "n = Shape(a) floor = Expand(lowest, n) z = Max(a, floor)",
        "d = Max(a, lowest) best = ReduceMax<axes=[-1]>(d) z = Sub(d, best)",
    ],
)
def test_a_clamp_of_masked_scores(target, masking, clamp):
    model = model_of(f"{SCORES} {masking} {clamp} {WEIGH}", INPUTS, highest=np.float32(-LOWEST))
    fused_and_same(model, target)


def test_a_clamp_in_half_precision(target):
    body = f"{SCORES} m = Where(keep, nought, minus_inf) a = Add(s, m) z = Max(a, least) {WEIGH}"
    numbers = {"nought": 0, "minus_inf": -np.inf, "least": -65504}
    inputs = f"{QKV.replace('float', 'float16')}, bool[B,1,S,T] keep"
    constants = {name: np.float16(number) for name, number in numbers.items()}
    fused_and_same(model_of(body, inputs, "float16[?,?,?,?] y", **constants), target, 1, 5e-3)


COLUMN = "rows = Shape<end=3>(a) n = Concat<axis=0>(rows, width) column = Expand(logits, n)"
APPENDED = f"{COLUMN} z = Concat<axis=-1>(a, column)"
DROP_LAST = "p = Softmax<axis=-1>(z) w = Slice(p, front, back, last) y = MatMul(w, v)"
SINKS = {
    "last": f"{APPENDED} {DROP_LAST}",
    "first": f"""{COLUMN} z = Concat<axis=3>(column, a) p = Softmax<axis=-1>(z)
        w = Slice(p, width, end, last) y = MatMul(w, v)""",
    "shifted": f"""{COLUMN} j = Concat<axis=-1>(a, column) best = ReduceMax<axes=[-1]>(j)
        z = Sub(j, best) {DROP_LAST}""",
    "scaled": f"{COLUMN} j = Concat<axis=-1>(a, column) z = Mul(j, half) {DROP_LAST}",
    "up to the keys": f"""{APPENDED} p = Softmax<axis=-1>(z) keys = Shape<start=3>(s)
        w = Slice(p, front, keys, last) y = MatMul(w, v)""",
    "split": f"""{APPENDED} p = Softmax<axis=-1>(z) keys = Shape<start=3>(s)
        parts = Concat<axis=0>(keys, width) w, rest = Split<axis=3>(p, parts) y = MatMul(w, v)""",
    "padded": f"z = Pad(a, pads) {DROP_LAST}",
    "with values": f"""{APPENDED} p = Softmax<axis=-1>(z) longer = Pad(v, more, one)
        y = MatMul(p, longer)""",
    "as a gate": """p = Softmax<axis=-1>(a) o = MatMul(p, v) lse = ReduceLogSumExp<axes=[-1]>(a)
        d = Sub(lse, logits) g = Sigmoid(d) y = Mul(o, g)""",
}


def sink_model(body, shape=(1, 2, 1, 1), inputs=INPUTS):
    width = shape[-1]
    logits = np.random.default_rng(0).normal(2, 2, shape).astype(np.float32)
    bounds = {"front": [0], "back": [-width], "last": [-1], "end": [2**63 - 1], "width": [width]}
    pads = {"pads": [0] * 7 + [width], "more": [0] * 6 + [width, 0]}
    return model_of(f"{SCORES} {body}", inputs, logits=logits, **bounds, **pads)


@pytest.mark.parametrize("masking", MASKINGS[:3])
@pytest.mark.parametrize("spelling", SINKS)
def test_a_sink(target, masking, spelling):
    fused = fused_and_same(sink_model(f"{masking} {SINKS[spelling]}"), target)
    if target == "foveal" and spelling != "with values":
        attributes, _ = attention_attributes(fused)
        assert (attributes["version"], count(fused, "Pad")) == (2, 0)


@pytest.mark.parametrize("shape", [(1,), (2, 1, 1), (2, 1, 3)])
@pytest.mark.parametrize("spelling", ["last", "first", "padded"])
def test_sinks_of_any_shape(target, shape, spelling):
    fused_and_same(sink_model(f"a = Add(s, bias) {SINKS[spelling]}", shape), target)


@pytest.mark.parametrize("shape", ["B,2,1,1", "B,1,S,1"])
def test_sinks_that_are_computed(target, shape):
    body = f"a = Add(s, bias) {SINKS['last'].replace('logits', 'given')}"
    fused_and_same(sink_model(body, inputs=f"{INPUTS}, float[{shape}] given"), target)


def test_sinks_under_shared_key_heads(target):
    repeat = "".join(
        f"{x}1 = Unsqueeze({x}0, axis) {x}2 = Expand({x}1, times) {x} = Reshape({x}2, merged)"
        for x in "kv"
    )
    model = model_of(
        f"{repeat} {SCORES} a = Identity(s) {SINKS['last']}",
        "float[B,6,S,8] q, float[B,2,T,8] k0, float[B,2,T,8] v0",
        logits=np.arange(6, dtype=np.float32).reshape(6, 1, 1),
        axis=[2],
        times=[3, 1, 1],
        merged=[0, 6, -1, 8],
        width=[1],
        front=[0],
        back=[-1],
        last=[-1],
    )
    assert "shared key heads" in fuse(model, target)[1][0]
    fused_and_same(model, target)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (f"z = Max(a, zero) {WEIGH}", "changes scores within"),
        (f"z = Clip(a, lowest, three) {WEIGH}", "changes scores within"),
        (f"z = Max(a, bias) {WEIGH}", "not a positive constant scale"),
        (f"best = ReduceMax<axes=[2]>(a) z = Sub(a, best) {WEIGH}", "used elsewhere"),
        (SINKS["first"].replace("width, end", "front, back"), "sinks"),
        (SINKS["last"].replace("front, back", "width, end"), "sinks"),
        (
            "p = Softmax(a) w = Slice(p, front, back, last) y = MatMul(w, v)",
            "probabilities are dropped",
        ),
    ],
)
def test_near_misses_are_left_with_the_reason(target, body, reason):
    model = sink_model(f"a = Identity(s) {body}")
    fused, (line,) = fuse(model, target)
    assert fused == model
    assert reason in line
