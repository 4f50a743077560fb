"""A fused node gives what OpenVINO's own gives, or the node is left with the reason."""

import ml_dtypes
import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest

from foveal.integrations.openvino import fuse
from openvino_pass.graphs import (
    assert_close,
    check,
    fused,
    kinds_in,
    model_of,
    normal,
    run,
    sdpa,
)

ZERO, SCALE = np.float32(0), np.float32(0.3)
LOWEST = np.finfo(np.float32).min


def qkv(queries=5, keys=7, batch=(2, 3)):
    return normal((*batch, queries, 8), (*batch, keys, 8), (*batch, keys, 6))


def causal(*inputs):
    return sdpa(*inputs, causal=True)


def lower_triangle(size, hidden):
    return np.where(np.tri(size, dtype=bool), 0, hidden).astype(np.float32)


CASES = {
    "plain": (sdpa, qkv()),
    "3 axes": (sdpa, qkv(batch=(3,))),
    "5 axes": (sdpa, normal((2, 3, 2, 5, 8), (2, 3, 1, 7, 8), (2, 3, 1, 7, 8))),
    "all broadcast": (sdpa, normal((1, 3, 5, 8), (2, 1, 7, 8), (3, 7, 8))),
    "causal, more keys": (causal, qkv()),
    "causal, more queries": (causal, qkv(7, 5)),
    "causal ignores the mask": (causal, [*qkv(), *normal((5, 7))]),
    "added mask": (sdpa, [*qkv(), *normal((3, 1, 7))]),
    "bool mask": (sdpa, [*qkv(), np.arange(35).reshape(5, 7) % 3 > 0]),
    "the mask widens the batch": (sdpa, [*qkv(batch=(1, 3)), *normal((2, 1, 5, 7))]),
    "a row of the lowest number": (sdpa, [*qkv(), np.full((5, 7), LOWEST)]),
    "constant scale": (lambda *x: sdpa(*x, ZERO, -SCALE), qkv()),
    "computed scale": (lambda *x: sdpa(*x[:3], ZERO, ops.tanh(x[3])), [*qkv(), *normal((1,))]),
    "sinks": (lambda *x: sdpa(*x[:3], ZERO, SCALE, x[3]), [*qkv(), *normal((2, 3, 1, 1))]),
    "sinks, broadcast to the queries": (
        lambda *x: sdpa(*x[:3], ZERO, SCALE, ops.broadcast(x[3], np.array([2, 3, 5, 1]))),
        [*qkv(), *normal((1, 3, 1, 1))],
    ),
    "no queries": (sdpa, qkv(0)),
}


@pytest.mark.parametrize("name", CASES)
def test_results_are_openvinos(name):
    check(*CASES[name])


def test_static_shapes_stay_static():
    assert check(sdpa, qkv(), dynamic=False).output(0).shape == ov.Shape([2, 3, 5, 6])


def test_a_row_with_no_key_gives_zeros_where_openvino_gives_nan():
    arrays = [*qkv(), np.arange(5)[:, None] + np.zeros(7) > 0]
    model = model_of(sdpa, arrays)
    (ours,), (theirs,) = run(fused(model), arrays), run(model, arrays)
    assert not ours[:, :, 0].any()
    assert_close([ours[:, :, 1:]], [theirs[:, :, 1:]])
    assert not run(fused(model_of(sdpa, qkv())), qkv(keys=0))[0].any()


@pytest.mark.parametrize("hidden", [-np.inf, LOWEST, -65504, -1e4, False])
def test_hidden_blocks_are_skipped(hidden):
    """A NaN among the values shows whether a block was computed."""
    q, k, v = qkv(300, 300)
    seen = np.stack([np.tri(300, dtype=bool), np.tri(300, k=40, dtype=bool)])[:, None]
    mask = seen if hidden is False else np.where(seen, 0, hidden).astype(np.float32)
    model = check(sdpa, [q, k, v, mask])
    v[:, :, -1] = np.nan
    assert np.isfinite(run(model, [q, k, v, mask])[0][:, :, :64]).all()


def test_scores_that_outweigh_a_finite_mask_are_not_skipped():
    q, k, v = qkv(300, 300, (1, 1))
    q[..., 0], k[..., -1, 0] = 300, 300
    arrays = [q, k, v, lower_triangle(300, -1e4)]
    (out,) = run(fused(model_of(sdpa, arrays)), arrays)
    assert_close([out[0, 0, 0]], [v[0, 0, -1]])


def test_rows_hidden_throughout_by_a_finite_number_are_not_skipped():
    mask = lower_triangle(300, LOWEST)
    mask[:, :100] = LOWEST
    check(sdpa, [*qkv(300, 300), mask])


@pytest.mark.parametrize("dtype", [ov.Type.f16, ov.Type.bf16])
def test_16_bit_models(dtype):
    """`evaluate` keeps the model's types, as the plug-in does only on some processors."""

    def narrow(*inputs):
        out = sdpa(*(ops.convert(x, dtype) for x in (*inputs, ops.constant(SCALE))))
        return ops.convert(out, "f32")

    rounded = np.float16 if dtype == ov.Type.f16 else ml_dtypes.bfloat16
    arrays = [x.astype(rounded).astype(np.float32) for x in (*qkv(70, 70), *normal((70, 70)))]
    (expected,) = run(model_of(lambda *x: sdpa(*x, SCALE), arrays), arrays)
    model = fused(model_of(narrow, arrays, dynamic=False))
    out = ov.Tensor(ov.Type.f32, expected.shape)
    assert model.evaluate([out], [ov.Tensor(x) for x in arrays])
    for result in out.data, run(model, arrays)[0]:
        np.testing.assert_allclose(result, expected, atol=2e-2)


LEFT = {
    "its q is f64": model_of(sdpa, [x.astype(np.float64) for x in qkv()]),
    "its head size is 600": model_of(sdpa, normal(*[(1, 2, 600)] * 3)),
    "its sinks may differ": model_of(
        lambda *x: sdpa(*x[:3], ZERO, SCALE, x[3]), [*qkv(), *normal((2, 3, 5, 1))]
    ),
    "its head size is dynamic": ov.Model(sdpa(x := ops.parameter([1, -1, -1]), x, x), [x]),
    "the rank of its q is dynamic": ov.Model(
        sdpa(y := ops.parameter(ov.PartialShape.dynamic()), y, y), [y]
    ),
}


@pytest.mark.parametrize("reason", LEFT)
def test_a_node_that_foveal_cannot_stand_for_is_left(reason):
    model = LEFT[reason]
    before = kinds_in(model)
    (outcome,) = fuse(model)
    assert not outcome.fused and outcome.note.startswith(reason)
    assert str(outcome) == f"left {outcome.node}: {outcome.note}"
    assert kinds_in(model) == before


def test_nodes_in_a_body_are_fused():
    arrays = [*qkv(), np.array([True])]

    def branch(*inputs):
        bodies = [model_of(function, arrays[:3]) for function in (sdpa, causal)]
        node = ops.if_op(inputs[3])
        node.set_then_body(bodies[0])
        node.set_else_body(bodies[1])
        for index, value in enumerate(inputs[:3]):
            node.set_input(value.output(0), *(body.get_parameters()[index] for body in bodies))
        return node.set_output(*(body.get_results()[0] for body in bodies)).get_node()

    assert len(fuse(model_of(branch, arrays))) == 2
    check(branch, arrays)


def test_bad_arguments():
    with pytest.raises(TypeError, match=r"model must be an openvino\.Model, but is str"):
        fuse("model.xml")
    with pytest.raises(TypeError, match="keep_states"):
        fuse(model_of(sdpa, qkv()), keep_states="no")
