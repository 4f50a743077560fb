"""Importing this module lets a transformers model take `attn_implementation="foveal"`."""

from transformers import AttentionInterface, AttentionMaskInterface

from foveal.integrations.transformers import _attention, _batching, _loading, _masks
from foveal.integrations.transformers._beam_cache import BeamCache
from foveal.integrations.transformers._linear import load_quantised, swap_linear

__all__ = ["BeamCache", "load_quantised", "swap_linear"]

AttentionInterface.register("foveal", _attention.attend)
AttentionMaskInterface.register("foveal", _masks.make_mask)
_loading.install()
_batching.install()
