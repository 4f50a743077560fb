"""Fused attention and matrix products, on GPUs and CPUs."""

import importlib as _importlib
import typing as _typing

from foveal import integrations as integrations
from foveal._backward import attention_backward
from foveal._cache import KVCache, append, merge
from foveal._core import (
    AttentionPlan,
    Candidate,
    DeviceModel,
    GroupedMatmulPlan,
    MatmulPlan,
    PlanReport,
    WorkSpan,
    __version__,
    attention,
    check_faults,
    compilations,
    device_model,
    device_model_names,
    grouped_matmul,
    matmul,
    plan_attention,
    plan_grouped_matmul,
    plan_matmul,
)
from foveal._explain import ArraySpec, explain_attention, explain_grouped_matmul, explain_matmul
from foveal._mask import PreparedMask, prepare_mask
from foveal._norm import rms_norm
from foveal._rope import Rope, apply_rope, move_keys, rotary_embedding_k_fused
from foveal._warm import Layer, warm
from foveal._weights import PackedWeights, pack_weights

__all__ = [
    "ArraySpec",
    "AttentionPlan",
    "Candidate",
    "DeviceModel",
    "GroupedMatmulPlan",
    "KVCache",
    "Layer",
    "MatmulPlan",
    "PackedWeights",
    "PlanReport",
    "PreparedMask",
    "Rope",
    "WorkSpan",
    "__version__",
    "append",
    "apply_rope",
    "attention",
    "attention_backward",
    "check_faults",
    "compilations",
    "device_model",
    "device_model_names",
    "explain_attention",
    "explain_grouped_matmul",
    "explain_matmul",
    "grouped_matmul",
    "matmul",
    "merge",
    "move_keys",
    "pack_weights",
    "plan_attention",
    "plan_grouped_matmul",
    "plan_matmul",
    "prepare_mask",
    "rms_norm",
    "rotary_embedding_k_fused",
    "warm",
]

# These need optional packages, so they are imported at first use, and `import *` leaves them out.
if _typing.TYPE_CHECKING:
    from foveal import onnx as onnx
    from foveal.integrations.torch import (
        scaled_dot_product_attention as scaled_dot_product_attention,
    )
else:

    def __getattr__(name):
        if name == "onnx":
            return _importlib.import_module("foveal.onnx")
        if name == "scaled_dot_product_attention":
            return getattr(_importlib.import_module("foveal.integrations.torch"), name)
        raise AttributeError(f"module 'foveal' has no attribute {name!r}")
