"""Small models in ONNX's text form, around one pair of products."""

import numpy as np
import onnx
import onnx.parser

from onnx_pass.harness import LOWEST, assert_same, attention_attributes, count, fuse, random_feed

QKV = "float[B,2,S,8] q, float[B,2,T,8] k, float[B,2,T,8] v"
SQUARE = QKV.replace("T", "S")
SCORES = "kt = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, kt)"
WEIGH = "p = Softmax<axis=3>(z) y = MatMul(p, v)"
NUMBERS = {"zero": 0, "half": 0.5, "one": 1, "three": 3, "lowest": LOWEST, "hidden": -np.inf}
NUMBERS |= {"billion": -1e9, "mild": -10000, "minus": -1}
SIZES = [{"B": 1, "S": 1, "T": 4}, {"B": 3, "S": 5, "T": 7}, {"B": 2, "S": 6, "T": 3}]


def model_of(body, inputs=QKV, outputs="float[?,?,?,?] y", opset=17, functions="", **constants):
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "com.microsoft": 1]>'
        f"g ({inputs}) => ({outputs}) {{ {body} }} {functions}"
    )
    numbers = {name: np.float32(x) for name, x in NUMBERS.items() if name in body}
    for name, array in (numbers | constants).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def feeds_for(model):
    feeds = [random_feed(model, seed, **sizes) for seed, sizes in enumerate(SIZES)]
    for feed in feeds[1:]:
        if "keep" in feed:
            feed["keep"][0] = False  # Queries with no key at all.
    return feeds


def fused_and_same(model, target, blocks=1, tolerance=2e-5):
    fused, lines = fuse(model, target)
    assert (count(fused, "Softmax"), count(fused, "Attention")) == (0, blocks), lines
    assert_same(model, fused, *feeds_for(model), tolerance=tolerance)
    return fused


def is_causal(model):
    attributes, inputs = attention_attributes(model)
    causal = attributes.get("is_causal") == 1 or attributes.get("window_right") == 0
    has_mask = "mask_view" in attributes if "version" in attributes else len(inputs) > 3
    assert causal or has_mask
    return causal
