"""`torch.onnx.export` of a model that calls foveal gives standard ONNX with the same results."""

import io
import math

import numpy as np
import onnx
import pytest
import torch

import foveal
from foveal.integrations.torch import route_sdpa
from onnx_pass.harness import assert_same, count, fuse, nodes, session

pytestmark = pytest.mark.filterwarnings("ignore")

# The newer exporter takes seconds for each model.
EXPORTERS = ["script", pytest.param("dynamo", marks=pytest.mark.full)]
SLOPES = torch.tensor([0.5, 0.25, 0.125, 2.0])
ROPE = foveal.Rope.standard(8)
ANGLES = torch.outer(torch.arange(20.0), torch.tensor([1.0, 0.1]))


class Model(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.gain = torch.nn.Parameter(torch.tensor(1.5))

    def forward(self, q, k, v, lens):
        return self.function(q * self.gain, k, v, lens)


def inputs(batch, queries, keys):
    random = torch.Generator().manual_seed(keys)
    q = torch.randn(batch, queries, 4, 8, generator=random)
    k, v = torch.randn(2, batch, keys, 2, 8, generator=random)
    return q, k.clone(), v.clone(), torch.arange(batch, dtype=torch.int32) * (keys // batch)


def export(model, exporter, opset=None):
    names, example = ["q", "k", "v", "lens"], inputs(3, 5, 7)
    lengths = ["queries", "keys", "keys"]
    axes = [*({0: "batch", 1: length} for length in lengths), {0: "batch"}]
    if exporter == "script":
        file = io.BytesIO()
        options = {"input_names": names, "dynamic_axes": dict(zip(names, axes, strict=True))}
        torch.onnx.export(model, example, file, dynamo=False, opset_version=opset or 17, **options)
        return onnx.load_from_string(file.getvalue())
    dims = {name: torch.export.Dim(name, max=64) for name in ("batch", "queries", "keys")}
    shapes = [{axis: dims[name] for axis, name in each.items()} for each in axes]
    if exporter == "program":
        model = torch.export.export(model, example, dynamic_shapes=shapes)
    options = {"dynamic_shapes": shapes, "opset_version": opset or 23, "verbose": False}
    return torch.onnx.export(model, example, **options).model_proto


def check(model, exported):
    runner = session(exported)
    for size in (2, 3, 9), (4, 6, 4), (1, 1, 5):
        arrays = dict(zip(["q", "k", "v", "lens"], inputs(*size), strict=True))
        with torch.no_grad():
            expected = model(**arrays)
        actual = runner.run(None, {x.name: arrays[x.name].numpy() for x in runner.get_inputs()})
        expected = expected if isinstance(expected, tuple) else (expected,)
        for ours, wanted in zip(actual, expected, strict=True):
            np.testing.assert_allclose(ours, wanted, atol=2e-5, equal_nan=False)


def attend(**options):
    def function(q, k, v, lens):
        given = {name: x(q, k, lens) if callable(x) else x for name, x in options.items()}
        return foveal.attention(q, k, v, **given)

    return function


def lengths(q, k, lens):
    return lens


def kept(q, k, lens):
    return (torch.arange(k.shape[1]) < lens[:, None])[:, None, None]


def paged(q, k, v, lens):
    rows = torch.arange(q.shape[0], dtype=torch.int32)
    table = torch.stack([rows.flip(0), rows, rows - 99], 1)
    return foveal.attention(q, k, v, page_table=table, kv_lens=lens * 2, causal=True)


def with_garbage(q, k, v, lens):
    k, v = (torch.where(kept(q, k, lens).transpose(1, 3), x, math.nan) for x in (k, v))
    return foveal.attention(q, k, v, kv_lens=lens)


def merged(q, k, v, lens):
    parts = [
        foveal.attention(q, k, v, return_lse=True, **{n: lens}) for n in ("kv_lens", "kv_starts")
    ]
    return foveal.merge(*zip(*parts, strict=True))


def heads_first(function, **options):
    return lambda *x: function(*(one.transpose(1, 2) for one in x[:3]), **options)


def routed(*x, **options):
    with route_sdpa():
        return torch.nn.functional.scaled_dot_product_attention(*x, **options)


FUNCTIONS = {
    "plain": attend(schedule="data_parallel"),
    "causal": attend(causal=True, scale=0.2),
    "top left": attend(causal="top_left"),
    "window": attend(window=(2, 1), q_offset=1),
    "offsets": attend(causal=True, q_offset=lengths),
    "lengths": attend(causal=True, kv_lens=lengths),
    "starts": attend(causal=True, kv_starts=lengths, alibi=SLOPES),
    "chunks": attend(chunk=2),
    "draft": attend(
        draft_mask=lambda q, k, n: q[:, :, None, 0, 0] > q[:, None, :, 0, 1], q_offset=0
    ),
    "garbage": with_garbage,
    "mask": attend(mask=kept),
    "prepared mask": attend(mask=lambda *x: foveal.prepare_mask(kept(*x))),
    "least mask": attend(mask=lambda *x: ~kept(*x) * torch.finfo(torch.float32).min),
    "softcap": attend(causal=True, softcap=2.0),
    "sinks": attend(causal=True, sinks=SLOPES),
    "negative scale": attend(scale=-0.5),
    "lse": attend(kv_lens=lengths, return_lse=True),
    "paged": paged,
    "beams": attend(
        beam_table=lambda q, k, n: (k[..., 0, 0] > 0) * torch.arange(q.shape[0])[:, None]
    ),
    "int8": lambda q, k, v, n: foveal.attention(
        q, (k * 9).to(torch.int8), (v * 9).to(torch.int8), k_scale=0.1, v_scale=v[..., 0]
    ),
    "merge": merged,
    "bhsd": heads_first(foveal.attention, layout="bhsd", causal=True),
    "sdpa": heads_first(foveal.scaled_dot_product_attention, is_causal=True, enable_gqa=True),
    "routed": heads_first(routed, enable_gqa=True),
    "matmul": lambda q, k, v, n: foveal.matmul(
        q, q.transpose(2, 3), c=q[..., :4], bias=SLOPES, alpha=0.1, beta=2.0
    ),
    "norm": lambda q, k, v, n: sum(foveal.rms_norm(k, q[0, 0, 0], residual=k * k)),
    "rope": lambda q, k, v, n: foveal.apply_rope(q, n[:, None] + 1_000_000, ROPE),
    "rope table": lambda q, k, v, n: foveal.apply_rope(
        q.transpose(1, 2),
        None,
        foveal.Rope(cos=ANGLES.cos(), sin=ANGLES.sin(), interleaved=True),
        layout="bhsd",
    ),
}


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_an_export_gives_foveals_results_at_other_sizes(exporter, name):
    model = Model(FUNCTIONS[name]).eval()
    exported = export(model, exporter)
    assert {node.domain for node in nodes(exported.graph)} == {""}
    check(model, exported)


@pytest.mark.parametrize("exporter", ["dynamo", pytest.param("program", marks=pytest.mark.full)])
def test_at_opset_23_a_call_is_one_attention_node(exporter):
    model = Model(lambda q, *_: foveal.attention(q, *q.split(2, 2), causal=True)).eval()
    exported = export(model, exporter)
    assert count(exported, "Softmax", "Where", "Expand") == 0
    (node,) = (node for node in exported.graph.node if node.op_type == "Attention")
    assert onnx.helper.get_node_attr_value(node, "is_causal") == 1
    check(model, exported)


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", ["causal", "softcap", "sinks"])
def test_what_is_spelled_out_can_be_fused_again(exporter, name):
    model = Model(FUNCTIONS[name]).eval()
    fused, lines = fuse(export(model, exporter, opset=18), "foveal")
    assert count(fused, "Attention") == 1, lines
    check(model, fused)


@pytest.mark.parametrize("exporter", EXPORTERS)
@pytest.mark.parametrize("name", ["bert", "llama"])
def test_a_transformers_model_on_foveal(exporter, name, tmp_path):
    pytest.importorskip("foveal.integrations.transformers")
    from onnx_pass.exports import MODELS, Export

    for attention in "foveal", "eager":
        Export(name, exporter, attention, 18).write(tmp_path / attention)
    sizes = [(1, 1, None), (2, 9, "right")]
    feeds = [MODELS[name].inputs(np.random.default_rng(1), *size) for size in sizes]
    assert_same(onnx.load(tmp_path / "eager"), onnx.load(tmp_path / "foveal"), *feeds)


def test_what_has_no_onnx_form_is_refused():
    def packed(q, k, v, lens):
        return foveal.attention(q[0], k[0], v[0], cu_seqlens_q=lens, cu_seqlens_k=lens)

    with pytest.raises(ValueError, match="cu_seqlens_q cannot be exported to ONNX"):
        export(Model(packed), "script")
