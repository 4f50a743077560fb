"""Importing this module lets a transformers model take `attn_implementation="foveal"`."""

from transformers import AttentionInterface, AttentionMaskInterface

from foveal.integrations.transformers._attention import attend as _attend
from foveal.integrations.transformers._beam_cache import BeamCache
from foveal.integrations.transformers._masks import make_mask as _make_mask

__all__ = ["BeamCache"]

AttentionInterface.register("foveal", _attend)
AttentionMaskInterface.register("foveal", _make_mask)
