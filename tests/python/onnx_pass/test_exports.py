"""Real architectures, as torch's exporters write them."""

import numpy as np
import onnx
import pytest

from onnx_pass.harness import TARGETS, assert_same, count, fuse, nodes

NAMES = ["bert", "vit", "gpt2", "llama", "whisper", "t5"]
SETTINGS = [
    ("script", "eager", 14),
    ("script", "sdpa", 17),
    ("dynamo", "eager", 18),
    ("dynamo", "sdpa", 18),
    ("dynamo", "sdpa", 23),
]
# The dynamo exporter takes 5 s a model.
QUICK = {("vit", "dynamo", "sdpa", 18)}
BROKEN = {
    ("t5", "dynamo", "sdpa", 18): "torch cannot export it",
    ("t5", "dynamo", "sdpa", 23): "torch cannot export it",
}
# Here the exporter gives RotaryEmbedding a table for one sequence, which ONNX Runtime refuses.
ONE_SEQUENCE = {("llama", "dynamo", "sdpa", 23)}
SIZES = [(1, 5, None), (1, 1, None), (3, 12, "left"), (2, 9, "right")]
LAYOUT = ("Transpose", "Expand", "Reshape", "Unsqueeze", "Identity", "Cast")


def case(*export):
    marks = [pytest.mark.full] if export[1] == "dynamo" and export not in QUICK else []
    if export in BROKEN:
        marks.append(pytest.mark.skip(reason=BROKEN[export]))
    return pytest.param(export, marks=marks, id="-".join(map(str, export)))


def copies_around_attention(model):
    """The Transposes and Expands that layout operators alone join to Q, K, V or the result."""
    makers = {name: node for node in nodes(model.graph) for name in node.output}
    found = []
    for node in nodes(model.graph):
        if node.op_type == "Attention":
            for name in node.input[:3]:
                while name in makers and makers[name].op_type in (*LAYOUT, "Concat"):
                    found.append(makers[name])
                    name = makers[name].input[-1 if makers[name].op_type == "Concat" else 0]
            found += [reader for reader in nodes(model.graph) if node.output[0] in reader.input]
    return [node.name for node in found if node.op_type in ("Transpose", "Expand")]


def check(model, blocks, feeds):
    for target in TARGETS:
        fused, lines = fuse(model, target)
        assert count(fused, "Softmax") == 0, lines
        assert count(fused, "Attention") == blocks
        if target == "foveal":
            assert all(line.startswith("fused") for line in lines), lines
            assert copies_around_attention(fused) == []
        assert_same(model, fused, *feeds)


EXPORTS = [case(name, *setting) for name in NAMES for setting in SETTINGS]
EXPORTS += [case(name, *s) for name in ("xglm", "gptoss") for s in SETTINGS if "eager" in s]


@pytest.mark.parametrize("export", EXPORTS)
def test_every_block_is_fused(export, tmp_path):
    exports = pytest.importorskip("onnx_pass.exports")
    exports.Export(*export).write(tmp_path / "model.onnx")
    module, rng = exports.MODELS[export[0]], np.random.default_rng(1)
    sizes = SIZES[:2] if export in ONE_SEQUENCE else SIZES
    feeds = [module.inputs(rng, *size) for size in sizes]
    if issubclass(module, exports.Decoder):
        # With no past, padding on the left leaves the first queries no key at all.
        feeds.append(module.inputs(rng, sizes[-1][0], 6, "left", past=0))
    check(onnx.load(tmp_path / "model.onnx"), module.blocks, feeds)


@pytest.mark.download
def test_published_minilm():
    hub = pytest.importorskip("huggingface_hub")
    model = onnx.load(hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    feeds = []
    for batch, length, valid in (1, 16, 16), (3, 130, 41), (2, 9, 0):
        ids = np.random.default_rng(length).integers(1000, 20000, (batch, length))
        mask = np.ones_like(ids)
        mask[-1, valid:] = 0
        feeds.append({"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0})
    check(model, 6, feeds)
