"""Files of version 2. Every later release must still agree with them: never remake one."""

from pathlib import Path

import onnx
import onnx.parser

from onnx_pass.harness import assert_same, attention_attributes, random_feed

# fused_v2.onnx is this model under the target "foveal".
ORIGINAL = """<ir_version: 10, opset_import: ["": 17]>
original (float[B,2,S,8] q, float[B,2,8,T] k, float[B,2,T,8] v, float[B,2,1,1] sinks)
    => (float[B,2,S,8] y) <int64[1] zero = {0}, int64[1] one = {1}, int64[1] last = {-1}> {
  scores = MatMul(q, k)
  rows = Shape<end=3>(scores)
  shape = Concat<axis=0>(rows, one)
  column = Expand(sinks, shape)
  joined = Concat<axis=3>(scores, column)
  all = Softmax(joined)
  kept = Slice(all, zero, last, last)
  y = MatMul(kept, v)
}"""


def test_a_fused_model_with_sinks_still_gives_its_originals_results():
    original = onnx.parser.parse_model(ORIGINAL)
    fused = onnx.load(Path(__file__).with_name("fused_v2.onnx"))
    assert attention_attributes(fused)[0]["version"] == 2
    assert_same(original, fused, random_feed(original, B=3, S=4, T=9))
