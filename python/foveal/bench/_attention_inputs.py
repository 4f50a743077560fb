"""What an attention shape's inputs mean, for the reference and for every entrant."""

import torch

from foveal.bench._shapes import AttentionShape
from foveal.bench._timing import Inputs


def admitted(shape: AttentionShape, position: torch.Tensor, key: torch.Tensor) -> torch.Tensor:
    left, right = shape.reach
    seen = (key - position) * 0 == 0
    if left is not None:
        seen = seen & (key >= position - left)
    if right is not None:
        seen = seen & (key <= position + right)
    return seen


def flash_window(shape: AttentionShape) -> dict[str, int]:
    """As FlashAttention's operators take it."""
    left, right = (-1 if side is None or not shape.window else side for side in shape.reach)
    return {"window_size_left": left, "window_size_right": right}


def values_of(shape: AttentionShape, inputs: Inputs) -> torch.Tensor:
    return inputs["k"][..., : shape.v_dim] if shape.latent else inputs["v"]
