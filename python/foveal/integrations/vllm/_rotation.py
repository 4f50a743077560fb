"""Leaves a layer's rotary embedding to the launch that stores its keys."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from vllm.compilation.breakable_cudagraph import eager_break_during_capture
from vllm.model_executor.layers.attention import attention as host
from vllm.model_executor.layers.attention.kv_transfer_utils import maybe_transfer_kv_layer
from vllm.model_executor.layers.rotary_embedding import RotaryEmbedding
from vllm.utils.torch_utils import LayerNameType, _encode_layer_name, _resolve_layer_name

import foveal
from foveal.integrations.vllm._fusion import Fusion, runs_as, take_owner
from foveal.integrations.vllm._operators import operator


def _rotate_and_attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    positions: Tensor,
    layer_name: LayerNameType,
) -> None:
    if positions.dim() != 1:
        positions = positions.flatten()
    step, layer, cache, _ = host.get_attention_context(_resolve_layer_name(layer_name))
    layer.impl.forward(layer, query, key, value, cache, step, output=output, positions=positions)


rotate_and_attend = operator(
    eager_break_during_capture(maybe_transfer_kv_layer(_rotate_and_attend)),
    lambda *_: None,
    writes=("query", "output"),
)


@dataclass
class _Unrotated:
    rows: Tensor
    positions: Tensor


class _Query(_Unrotated):
    pass


class _Key(_Unrotated):
    pass


class Rotation(Fusion):
    replaces = ("rotary_emb", "attn")

    def rotary_emb(self, positions: Tensor, query: Tensor, key: Tensor) -> tuple[_Query, _Key]:
        return _Query(query, positions), _Key(key, positions)

    def attn(self, query: _Query, key: _Key, value: Tensor) -> Tensor:
        if type(query) is not _Query or type(key) is not _Key:
            raise TypeError("attention does not take the rotated queries and keys")
        layer = self._module.attn
        q = query.rows.view(-1, layer.num_heads, layer.head_size)
        k = key.rows.view(-1, layer.num_kv_heads, layer.head_size)
        v = value.view(-1, layer.num_kv_heads, layer.head_size)
        output = torch.empty(q.shape, dtype=q.dtype, device=q.device)
        name = _encode_layer_name(layer.layer_name)
        rotate_and_attend(q, k, v, output, query.positions, name)
        return output.view(-1, layer.num_heads * layer.head_size)


def fuse_rotation(impl: Any, config: Any) -> foveal.Rope | None:
    """The rotation that `impl` must apply from now on, if its module lets it."""
    module = take_owner(impl)
    rotary, first = getattr(module, "rotary_emb", None), getattr(module, "qkv_proj", None)
    if not (
        runs_as(rotary, RotaryEmbedding, "forward", "forward_native", "forward_cuda")
        and runs_as(module.attn, host.Attention, "forward")
        and module.rotary_emb.head_size == impl.head_size
        and module.rotary_emb.cos_sin_cache.device.type == config.device_config.device_type
        and not getattr(module.attn, "calculate_kv_scales", False)  # From the rotated keys.
        and hasattr(first, "input_size")
    ):
        return None
    positions = torch.empty(2, dtype=torch.int64, device="meta")
    states = torch.empty(2, module.qkv_proj.input_size, dtype=module.attn.dtype, device="meta")
    if not Rotation.install(module, config, positions, states):
        return None

    splits, ours = config.compilation_config.splitting_ops or [], "vllm::foveal_rotate_and_attend"
    if "vllm::unified_attention_with_output" in splits and ours not in splits:
        splits.append(ours)
    cos, sin = module.rotary_emb.cos_sin_cache.chunk(2, dim=-1)
    return foveal.Rope(cos=cos, sin=sin, interleaved=not module.rotary_emb.is_neox_style)
