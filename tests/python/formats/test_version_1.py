"""Files that foveal 0.1 wrote. Every later release must still agree with them: never remake one.

tests/runtime/jit/archive_test.cpp does the same for kernel bundles and cache entries.
"""

import json
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx.reference import ReferenceEvaluator

import foveal.onnx
from foveal._cli import main
from foveal.bench._stored import read_run, to_json
from onnx_pass.harness import random_feed, session

HERE = Path(__file__).parent

# fused_v1.onnx is this model under the target "foveal". It has every input and attribute.
ORIGINAL = """<ir_version: 11, opset_import: ["": 25]>
original (float[B,S,32] q, float[B,S,16] k, float[B,S,16] v, float[B,2,P,8] past_k,
          float[B,2,P,8] past_v, float[B,S,4] cos, float[B,S,4] sin, bool[S,P] keep, int64[B] lens)
    => (float[B,S,32] y, float[B,2,?,8] keys, float[B,2,?,8] values, float[B,S,32] z) {
  turned = RotaryEmbedding<num_heads=4, interleaved=1>(q, cos, sin)
  y, keys, values = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1, left_window_size=3,
                              softcap=2.0>(turned, k, v, "", past_k, past_v)
  other_k = Neg(past_k)
  split = Constant<value_ints=[0, 0, 4, 8]>()
  joined = Constant<value_ints=[0, 0, 32]>()
  q1 = Reshape(q, split)
  q2 = Transpose<perm=[0,2,1,3]>(q1)
  z1 = Attention<scale=0.5>(q2, other_k, past_v, keep, "", "", lens)
  z2 = Transpose<perm=[0,2,1,3]>(z1)
  z = Reshape(z2, joined)
}"""


@pytest.mark.parametrize(("batch", "length", "past"), [(1, 1, 9), (3, 5, 6)])
def test_a_fused_model_still_gives_its_originals_results(batch, length, past):
    original, fused = onnx.parser.parse_model(ORIGINAL), onnx.load(HERE / "fused_v1.onnx")
    assert [node.domain for node in fused.graph.node].count("ai.foveal") == 3
    feed = random_feed(original, B=batch, S=length, P=past) | {"lens": past - np.arange(batch)}
    expected = ReferenceEvaluator(original).run(None, feed)
    for actual, wanted in zip(session(fused).run(None, feed), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-5)
    assert foveal.onnx.fuse(fused, "foveal") == fused


def leaves(value, path=""):
    """Each place in a JSON document, with its value."""
    if not isinstance(value, dict | list):
        return {(path, value)}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf for name, item in items for leaf in leaves(item, f"{path}.{name}")}


@pytest.mark.parametrize("sample", ["bench_v1.json", "bench_regret_v1.json"])
def test_benchmark_results_open_whole(sample, capsys):
    stored, now = json.loads((HERE / sample).read_text()), to_json(read_run(HERE / sample))
    lost = {path.rpartition(".")[2] for path, _ in leaves(stored) - leaves(json.loads(now))}
    assert lost <= {"version", "recorded"}
    assert main(["bench", "--show", str(HERE / sample)]) == 0
    assert f"{stored['results'][0]['ours']['us']:.1f}" in capsys.readouterr().out


def test_a_gpus_results_were_bursts_and_recorded_peers_stay_marked(tmp_path):
    stored = json.loads((HERE / "bench_v1.json").read_text())
    del stored["threads"]
    stored["results"][0]["peers"]["flash3"] = {"us": 5.0, "error": None, "recorded": True}
    (tmp_path / "gpu.json").write_text(json.dumps(stored))
    run = read_run(tmp_path / "gpu.json")
    assert run.setting["regime"] == "burst"
    assert run.results[0].peers["flash3 (recorded)"].us == 5.0
