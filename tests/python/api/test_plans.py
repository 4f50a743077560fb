"""Plans that are made once and run many times, and plans for devices that are not here."""

import numpy as np
import pytest

import foveal
from foveal import ArraySpec
from support import reference
from support.arrays import F16, F32, normals

SHAPES = ((2, 3, 4, 16), (2, 300, 2, 16), (2, 300, 2, 16))


def test_a_plan_keeps_its_options_and_takes_new_arrays():
    options = {"causal": True, "softcap": 5.0, "kv_lens": np.array([300, 300])}
    plan = foveal.plan_attention(*normals(F16, *SHAPES), **options, return_lse=True, out_dtype=F32)
    workspace = np.empty(plan.workspace_bytes, np.uint8)
    for seed in (1, 2):
        arrays, lengths = normals(F16, *SHAPES, seed=seed), np.array([17, 100]) * seed
        results = plan(*arrays, kv_lens=lengths, workspace=workspace)
        assert results[0].dtype == F32
        expected = reference.attention(*arrays, **options | {"kv_lens": lengths})
        reference.assert_attention_close(results, expected, F16)


def test_a_plan_refuses_other_arrays_and_any_option():
    q, k, v = normals(F32, *SHAPES)
    plan = foveal.plan_attention(q, k, v, kv_lens=np.array([1, 2]))
    with pytest.raises(ValueError, match="kv_lens differs from the planned one"):
        plan(q, k, v)
    with pytest.raises(ValueError, match=r"kv_lens\[1\] is 301"):
        plan(q, k, v, kv_lens=np.array([1, 301]))
    with pytest.raises(TypeError, match="unexpected argument 'causal'"):
        plan(q, k, v, kv_lens=np.array([1, 2]), causal=True)


def test_a_matmul_plan():
    a, b, bias = normals(F32, (20, 3000), (3000, 30), (30,))
    plan = foveal.plan_matmul(a, b, bias=bias, alpha=0.5, schedule="split_k", splits=3)
    chosen = plan.report.candidates[plan.report.chosen]
    assert (chosen.schedule, chosen.splits) == ("split_k", 3)
    assert plan.report.workspace_bytes == plan.workspace_bytes > 0
    reference.assert_close(plan(a, b, bias=bias), reference.matmul(a, b, bias=bias, alpha=0.5), F32)


@pytest.mark.parametrize("empty_axis", range(4))
def test_an_empty_result_needs_no_kernel(empty_axis):
    q_shape = [0 if axis == empty_axis else size for axis, size in enumerate(SHAPES[0])]
    q, kv = np.zeros(q_shape, F32), np.zeros((q_shape[0], 5, 2, q_shape[3]), F32)
    plan = foveal.plan_attention(q, kv, kv)
    assert plan(q, kv, kv).shape == q.shape
    assert plan.report.candidates == [] and plan.workspace_bytes == 0
    assert "empty" in str(plan.report)


def test_specs_are_planned_as_their_arrays_are():
    arrays = normals(F32, *SHAPES)
    specs = [ArraySpec(array.shape, array.dtype) for array in arrays]
    real = foveal.plan_attention(*arrays, kv_lens=np.array([1, 2])).report
    stated = foveal.explain_attention(*specs, kv_lens=ArraySpec([2], "int64"), device="cpu")
    assert list(map(repr, stated.candidates)) == list(map(repr, real.candidates))


def test_a_device_that_is_not_here():
    a, stepped = ArraySpec((4096, 4096)), ArraySpec((4096, 4096), strides=(8192, 2))
    assert foveal.explain_matmul(a, a, device="h100").copies == []
    assert foveal.explain_matmul(a, stepped, device="h100").copies == ["b"]
    smaller = foveal.device_model("h100")
    smaller.compute_units = 8
    assert foveal.explain_matmul(a, a, device=smaller).candidates[0].workers <= 16
    with pytest.raises(ValueError, match="h100"):
        foveal.device_model("abacus")


@pytest.mark.parametrize(
    "spec",
    [
        ArraySpec(4),
        ArraySpec((4, -4)),
        ArraySpec((4, 4.5)),
        ArraySpec((2**70, 4)),
        ArraySpec((4, 4), "wide"),
        ArraySpec((4, 4), strides=(1,)),
    ],
    ids=str,
)
def test_a_bad_spec_is_named(spec):
    with pytest.raises((TypeError, ValueError), match=r"^ArraySpec\(.*\) describes no array: "):
        foveal.explain_matmul(spec, ArraySpec((4, 4)), device="h100")


def test_a_spec_cannot_be_run():
    with pytest.raises(TypeError, match=r"a is .*expected an array"):
        foveal.matmul(ArraySpec((4, 4)), ArraySpec((4, 4)))
