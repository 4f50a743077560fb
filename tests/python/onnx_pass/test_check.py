"""`foveal fuse --check` passes each right fusion, and no wrong one."""

import numpy as np
import onnx
import pytest

from foveal._cli import main
from onnx_pass.harness import TARGETS, count
from onnx_pass.spelling import QKV, SCORES, model_of

BLOCK = f"{SCORES} z = Mul(s, half) p = Softmax<axis=3>(z) a = MatMul(p, v)"
HALVES = " ".join(f"{x} = Cast<to=10>({x}0)" for x in "qkv")
BRANCH = f"b () => (float[?,?,?,?] a) {{ {BLOCK} }}"
SENSITIVE = {
    "float16 inside": lambda: model_of(
        f"{HALVES} {BLOCK} y = Cast<to=1>(a)",
        QKV.replace(", f", "0, f") + "0",
        half=np.float16(0.5),
    ),
    "chaotic": lambda: model_of(f"{BLOCK} b = Mul(a, billion) y = Sin(b)"),
    "rounded": lambda: model_of(
        f"{BLOCK} b = Mul(a, billion) y = Cast<to=7>(b)", outputs="int64[?,?,?,?] y"
    ),
    "random": lambda: model_of(f"{BLOCK} y = Dropout(a, half, training)", training=True),
    "in a branch": lambda: model_of(
        f"""c = If(flag) <then_branch = {BRANCH}, else_branch = {BRANCH}>
        d = Mul(c, billion) y = Sin(d)""",
        f"{QKV}, bool flag",
    ),
}


def fuse_and_check(model, folder, target):
    onnx.save(model, folder / "in.onnx", save_as_external_data=True, size_threshold=0)
    paths = [str(folder / "in.onnx"), "-o", str(folder / "out.onnx")]
    return main(["fuse", *paths, "--target", target, "--check"])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", SENSITIVE)
def test_a_right_fusion_of_a_sensitive_model_is_written(tmp_path, target, name):
    assert fuse_and_check(SENSITIVE[name](), tmp_path, target) == 0
    assert count(onnx.load(tmp_path / "out.onnx"), "Softmax") == 0


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", SENSITIVE)
def test_a_wrong_fusion_of_it_is_not(tmp_path, capsys, monkeypatch, target, name):
    monkeypatch.setattr("foveal.onnx._chains.Folded.factor", 1.1)
    assert fuse_and_check(SENSITIVE[name](), tmp_path, target) == 1
    assert "block by block, it changes" in capsys.readouterr().err
    assert not list(tmp_path.glob("*out*"))


def test_an_attention_node_is_held_to_the_standard(tmp_path):
    """ONNX Runtime zeroes a row that is masked throughout by the type's minimum."""
    body = "n = Shape(bias) mask = Expand(lowest, n) y = Attention(q, k, v, mask)"
    model = model_of(body, f"{QKV}, float[B,1,S,T] bias", opset=23)
    assert fuse_and_check(model, tmp_path, "foveal") == 0


def test_nothing_but_nan_proves_nothing(tmp_path, capsys):
    model = model_of(f"{BLOCK} b = Mul(a, zero) y = Div(b, zero)")
    assert fuse_and_check(model, tmp_path, "onnx") == 1
    assert "only NaN" in capsys.readouterr().err


def download(repository):
    return pytest.importorskip("huggingface_hub").hf_hub_download(repository, "onnx/model.onnx")


@pytest.mark.download
@pytest.mark.parametrize("target", TARGETS)
def test_bert_in_float16_with_float32_outputs(tmp_path, capsys, target):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = onnx.load(download("Xenova/all-MiniLM-L6-v2"))
    onnx.save(convert_float_to_float16(model, keep_io_types=True), tmp_path / "in.onnx")
    paths = [str(tmp_path / "in.onnx"), "-o", str(tmp_path / "out.onnx")]
    assert main(["fuse", *paths, "--target", target, "--check"]) == 0
    assert "6 fused, 0 left" in capsys.readouterr().out


@pytest.mark.download
@pytest.mark.parametrize("target", TARGETS)
def test_kokoro(tmp_path, capsys, target):
    source = download("onnx-community/Kokoro-82M-v1.0-ONNX")
    output, inputs = tmp_path / "out.onnx", tmp_path / "inputs.npz"
    np.savez(inputs, speed=np.ones(1, np.float32))
    options = ["--target", target, "--check", "--inputs", str(inputs)]
    assert main(["fuse", source, "-o", str(output), *options]) == 0
    assert "12 fused, 0 left" in capsys.readouterr().out
    output.unlink()
