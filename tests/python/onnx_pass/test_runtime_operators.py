"""Models that ONNX Runtime's optimisers and quantisers have been through."""

import numpy as np
import onnx
import pytest

import foveal.onnx
from onnx_pass.harness import TARGETS, assert_same, count, session
from onnx_pass.spelling import QKV, SCORES, WEIGH, feeds_for, model_of

CONSTANTS = {"gain": np.linspace(1, 2, 8, dtype=np.float32), "matrix": np.tri(8, dtype=np.float32)}
OPERATORS = [
    "SimplifiedLayerNormalization<axis=-1, epsilon=0.001>({}, gain)",
    "LayerNormalization<axis=-1>({}, gain, gain)",
    "com.microsoft.FastGelu({}, gain)",
    "com.microsoft.QuickGelu({})",
    "com.microsoft.FusedMatMul<transB=1>({}, matrix)",
]


def check(model, target):
    """ONNX's checker refuses these operators, before and after."""
    fused = foveal.onnx.fuse(model, target)
    assert (count(fused, "Softmax"), count(fused, "Attention")) == (0, 1)
    assert_same(model, fused, *feeds_for(model))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("opset", [11, 14, 20])
@pytest.mark.parametrize("operator", OPERATORS)
def test_attention_between_the_runtimes_own_operators(target, opset, operator):
    body = f"""q = {operator.format("x")} {SCORES} p = Softmax<axis=3>(s) a = MatMul(p, v)
        b = {operator.format("a")} y = Softmax<axis=3>(b)"""
    model = model_of(body, QKV.replace("] q", "] x"), opset=opset, **CONSTANTS)
    fused = foveal.onnx.fuse(model, target)
    assert count(fused, "Attention") == 1
    assert_same(model, fused, *feeds_for(model))


@pytest.mark.parametrize("target", TARGETS)
def test_the_runtimes_own_operator_in_a_branch(target):
    def branch(name):
        return f"{name} () => (float[?,?,?,?] {name}_y) {{ {name}_y = {OPERATORS[0].format('a')} }}"

    body = f"""{SCORES} p = Softmax<axis=3>(s) a = MatMul(p, v)
        y = If(flag) <then_branch = {branch("t")}, else_branch = {branch("e")}>"""
    check(model_of(body, f"{QKV}, bool flag", opset=14, **CONSTANTS), target)


@pytest.mark.parametrize("target", TARGETS)
def test_a_fused_matmul_gives_the_scores(target):
    check(model_of(f"z = com.microsoft.FusedMatMul<transB=1, alpha=0.25>(q, k) {WEIGH}"), target)


@pytest.mark.parametrize("operator", ["RandomNormalLike", "Bernoulli", "GlobalLpPool"])
def test_a_conversion_that_would_stop_the_model_loading_is_refused(operator):
    model = model_of(f"{SCORES} p = Softmax(s) a = MatMul(p, v) y = {operator}(a)")
    session(foveal.onnx.fuse(model, "foveal"))
    with pytest.raises(ValueError, match=f"could no longer run {operator}.*target 'foveal'"):
        foveal.onnx.fuse(model)
    model.opset_import[0].version = 23
    with pytest.raises(Exception, match="Could not find an implementation"):
        session(model)


def test_a_failed_conversion_is_put_in_plain_words(monkeypatch):
    def fail(*_):
        raise RuntimeError("convert.cc:69: check: Assertion `false` failed: No adapter for %sOdd")

    monkeypatch.setattr(onnx.version_converter, "convert_version", fail)
    with pytest.raises(ValueError, match="from opset 17 to 23: No adapter for Odd; export it"):
        foveal.onnx.fuse(model_of(f"{SCORES} z = Identity(s) {WEIGH}"))
