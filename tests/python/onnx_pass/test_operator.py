"""The operator library as ONNX Runtime sees it, on nodes that the pass would not write too."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from onnx import helper

from onnx_pass.harness import random_feed, session

VIEW = "16*s0 @ 0 [2:8, s0:16, 8:1]"


def operator_model(**changes):
    """Two heads of 8 channels, from and to [length, 16]."""
    attributes = {f"{name}_view": VIEW for name in ("q", "k", "v", "out")}
    attributes |= {"version": 1, "scale": 0.5, "out_shape": "16*s0 @ 0 [s0:16, 16:1]"} | changes
    given = {name: value for name, value in attributes.items() if value is not None}
    nodes = [
        helper.make_node("Shape", ["q"], ["sizes"], end=1),
        helper.make_node("Attention", [*"qkv", "sizes"], ["y"], domain="ai.foveal", **given),
    ]
    *inputs, y = (
        helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["S", 16]) for n in "qkvy"
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.foveal", 1)]
    graph = helper.make_graph(nodes, "operator", inputs, [y])
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def expected(feed):
    q, k, v = (feed[name].reshape(-1, 2, 8).transpose(1, 0, 2).astype(float) for name in "qkv")
    weights = np.exp(0.5 * q @ k.transpose(0, 2, 1))
    return (weights @ v / weights.sum(-1, keepdims=True)).transpose(1, 0, 2).reshape(-1, 16)


def test_version_1_of_the_format_runs_on_many_threads_at_once():
    model = operator_model()
    runner = session(model)
    feeds = [random_feed(model, length, S=length) for length in [0, 1, 2, 300, *range(3, 40)]]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda feed: runner.run(None, feed)[0], feeds)
    for feed, y in zip(feeds, results, strict=True):
        np.testing.assert_allclose(y, expected(feed), atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 3}, "version must be from 1 to 2"),
        ({"scale": None}, "scale must be given"),
        ({"softcap": -1.0}, "softcap must be positive"),
        ({"window_left": -2}, "window_left must not be negative"),
        ({"k_view": None}, "k_view must be given"),
        ({"k_view": "16*s0 @ 0 [2:8"}, "k_view is malformed"),
        ({"k_view": "16*s0 @ 0 [s0:16, 16:1]"}, "as many axes as out_view"),
        ({"k_view": "16*s0 @ 1 [2:8, s0:16, 8:1]"}, "leaves its source"),
        ({"k_view": "16*s0 @ 0 [2:8, s1:16, 8:1]"}, "s1 is missing"),
        ({"k_view": "32*s0 @ 0 [2:8, s0:32, 8:1]"}, "k has 48 elements"),
        ({"k_view": "16*s0 @ 0 [3:1, s0:16, 8:1]"}, "does not broadcast"),
        ({"k_view": "16*s0 @ 0 [2:8, s0:16, 2:1 4:2]"}, "one stride"),
        ({"out_view": "16*s0 @ 0 [2:0, s0:16, 8:1]"}, "each element of the result once"),
        ({"mask_view": VIEW}, "mask and the attribute mask_view go together"),
        ({"sinks_view": "2 @ 0 [2:1, 1:0, 1:0]"}, "sinks and the attribute sinks_view go together"),
        ({"sinks_view": VIEW}, "sinks_view must end in two axes of size 1"),
        ({"new_k_view": "16*s0 @ 0 [1:0, 2:8, s0:16, 8:1]", "past_k_axis": 2}, "a past must"),
    ],
)
def test_a_bad_node_gets_a_clear_error(changes, message):
    model = operator_model(**changes)
    with pytest.raises(Exception, match=f"foveal Attention: .*{message}"):
        session(model).run(None, random_feed(model, S=3))
