"""Importing this module lets a diffusers model take `set_attention_backend("foveal")`."""

from typing import Any

from diffusers.models.attention_dispatch import AttentionBackendName, _AttentionBackendRegistry
from torch import Tensor

from foveal.integrations.torch._sdpa import _run_or_hand_back

__all__: list[str] = []


def _new_backend_name(value: str) -> Any:
    """diffusers' registry is keyed by an enum, which has no way to add a member."""
    names: Any = AttentionBackendName
    member: Any = str.__new__(names, value)
    member._name_, member._value_ = value.upper(), value
    type.__setattr__(names, member._name_, member)
    names._member_map_[member._name_] = names._value2member_map_[value] = member
    names._member_names_.append(member._name_)
    return member


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    return_lse: bool = False,
    _parallel_config: Any = None,
) -> Tensor:
    """The native back end's meaning. diffusers drops any argument that is not named here."""
    if return_lse or _parallel_config is not None:
        raise ValueError("foveal: the diffusers back end has no return_lse or context parallelism")
    if attn_mask is not None and attn_mask.shape == (query.shape[0], key.shape[1]):
        attn_mask = attn_mask[:, None, None]  # It marks each sample's keys.
    q, k, v = (x.transpose(1, 2) for x in (query, key, value))
    out = _run_or_hand_back(q, k, v, attn_mask, dropout_p, is_causal, scale, enable_gqa)
    return out.transpose(1, 2)


_AttentionBackendRegistry.register(_new_backend_name("foveal"))(_attend)
