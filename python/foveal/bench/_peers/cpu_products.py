"""Other libraries' matrix products on the CPU: torch's, ONNX Runtime's and OpenVINO's.

The last two take their weights as constants of a model, and float32 activations. Both are made
ready before the timing, for each set of inputs.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from foveal.bench._case import Entrant, Peers
from foveal.bench._shapes import WeightShape
from foveal.bench._timing import Inputs

_GROUP = 128


def _model(node: str, x: Tensor, constants: list[Tensor], **attributes: Any) -> bytes:
    from onnx import TensorProto, helper, numpy_helper

    stored = [numpy_helper.from_array(one.numpy(), f"w{i}") for i, one in enumerate(constants)]
    domain = "" if node == "MatMul" else "com.microsoft"
    graph = helper.make_graph(
        [
            helper.make_node(
                node, ["x", *(one.name for one in stored)], ["y"], domain=domain, **attributes
            )
        ],
        "product",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        stored,
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return bytes(helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString())


def _onnxruntime(model: bytes) -> Callable[[Any], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Each session has its own threads, which would spin through the other entrants' turns.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {"x": x})[0]


def _openvino(model: bytes, **settings: Any) -> Callable[[Any], Any]:
    os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
    import openvino

    core = openvino.Core()
    settings |= {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "ENABLE_CPU_PINNING": False}
    request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
    return lambda x: request.infer([x], share_inputs=True, share_outputs=True)[0]


def _entrant(
    start: Callable[[bytes], Any], model: Callable[[], bytes], sets: list[Inputs]
) -> Entrant:
    saved = model()
    ready = {id(inputs): (start(saved), inputs["x"].float().numpy()) for inputs in sets}

    def call(inputs: Inputs) -> Tensor:
        run, x = ready[id(inputs)]
        return torch.from_numpy(run(x))

    return call


def for_floats(sets: list[Inputs]) -> Peers:
    """Of `x @ w.T`."""

    def model() -> bytes:
        return _model("MatMul", sets[0]["x"], [sets[0]["w"].mT.float().contiguous()])

    precision: dict[str, Any] = (
        {"INFERENCE_PRECISION_HINT": "f32"} if sets[0]["x"].dtype == torch.float32 else {}
    )
    return {
        "onnxruntime": partial(_entrant, _onnxruntime, model, sets),
        "openvino": partial(_entrant, partial(_openvino, **precision), model, sets),
    }


def _blocks_model(s: WeightShape, weights: Tensor, inputs: Inputs, accuracy: int) -> bytes:
    codes = weights.view(torch.uint8)
    codes = codes[:, ::2] | codes[:, 1::2] << 4 if s.b_dtype == "int4" else codes + 128
    group = min(s.scale_block("b")[0], _GROUP)
    scales = inputs["b_scale"].mT.float().expand(s.n, s.k // group).contiguous()
    return _model(
        "MatMulNBits",
        inputs["x"],
        [codes.view(s.n, s.k // group, -1), scales],
        K=s.k,
        N=s.n,
        bits=4 if s.b_dtype == "int4" else 8,
        block_size=group,
        accuracy_level=accuracy,
    )


def _torch_int4(s: WeightShape, weights: Tensor, sets: list[Inputs]) -> Entrant:
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(weights.int(), 1)
    scales = sets[0]["b_scale"]
    scales = torch.stack([scales, torch.zeros_like(scales)], -1)
    ready = {id(inputs): (packed.clone(), s.scale_block("b")[0], scales.clone()) for inputs in sets}
    return lambda x: torch.ops.aten._weight_int4pack_mm_for_cpu(x["x"], *ready[id(x)])


def _torch_int8(x: Inputs) -> Tensor:
    if x["x"].dtype == torch.int8:
        sums = torch._int_mm(x["x"], x["w"].mT)
        return (sums * x["a_scale"].float() * x["b_scale"]).to(x["b_scale"].dtype)
    return torch._weight_int8pack_mm(x["x"], x["w"], x["b_scale"][0])


def for_weights(s: WeightShape, weights: Tensor, sets: list[Inputs]) -> Peers:
    """`weights` is [n, k]. The variants named int8 round their activations to that."""
    if s.experts and s.a_scale == s.b_scale == "none":
        return {"torch": lambda: lambda x: torch._grouped_mm(x["x"], x["w"].mT, x["offsets"][1:])}
    if s.experts or s.b_dtype not in ("i8", "int4") or s.b_scale == "none":
        return {}
    peers: Peers = {
        "torch": partial(_torch_int4, s, weights, sets)
        if s.b_dtype == "int4"
        else lambda: _torch_int8
    }
    if s.a_scale == "none":
        exact, rounded = (partial(_blocks_model, s, weights, sets[0], level) for level in (0, 4))
        unrounded = partial(_openvino, DYNAMIC_QUANTIZATION_GROUP_SIZE=0)
        peers |= {
            "onnxruntime": partial(_entrant, _onnxruntime, exact, sets),
            "onnxruntime:int8": partial(_entrant, _onnxruntime, rounded, sets),
            "openvino": partial(_entrant, unrounded, exact, sets),
            "openvino:int8": partial(_entrant, _openvino, exact, sets),
        }
    return peers
