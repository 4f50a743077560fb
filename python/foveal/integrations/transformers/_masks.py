"""Turns transformers' description of a mask into options of `foveal.attention`, once a step."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import masking_utils

from foveal.integrations.transformers._deferred import defer

_ALL_OF = masking_utils.and_masks().__code__
_LOOKS_BACK = masking_utils.sliding_window_overlay(1).__code__
_LOOKS_AROUND = masking_utils.sliding_window_bidirectional_overlay(1).__code__


def _band_of(function: Any) -> dict[str, Any] | None:
    """`causal` and `window`, if they say all that the function does."""
    if function is masking_utils.causal_mask_function:
        return {"causal": True}
    if function is masking_utils.bidirectional_mask_function:
        return {}
    code = getattr(function, "__code__", None)
    if torch.compiler.is_compiling() or code not in (_ALL_OF, _LOOKS_BACK, _LOOKS_AROUND):
        return None  # The compiler cannot look into a closure.
    captured = function.__closure__[0].cell_contents
    if code is not _ALL_OF:
        return {"window": (captured - 1, None) if code is _LOOKS_BACK else (captured, captured)}
    band: dict[str, Any] = {}
    for part in map(_band_of, captured):
        if part is None or part.keys() & band.keys():
            return None
        band |= part
    return band


def _padding_options(valid: Tensor) -> dict[str, Tensor]:
    """Padded keys are not even read if each row of `valid`, [batch, keys], is one run."""
    mask = {"mask": valid[:, None, None, :]}
    if torch.compiler.is_compiling() or (
        valid.is_cuda and torch.cuda.is_current_stream_capturing()
    ):
        return mask
    if valid.all():
        return {}
    starts, lengths = valid.byte().argmax(1), valid.sum(1)
    behind_start = torch.arange(valid.shape[1], device=valid.device) >= starts[:, None]
    if not torch.equal(valid, behind_start & (behind_start.cumsum(1) <= lengths[:, None])):
        return mask
    return {"kv_starts": starts, "kv_lens": lengths}


def make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: Any = 0,
    kv_offset: int = 0,
    mask_function: Callable[..., Any] = masking_utils.causal_mask_function,
    attention_mask: Tensor | None = None,
    dtype: torch.dtype = torch.float32,
    device: torch.device | str = "cpu",
    allow_is_bidirectional_skip: bool = False,
    use_vmap: bool = False,
    **_: Any,
) -> Tensor | None:
    """Eager attention's additive mask, unbuilt, with the options that mean the same."""
    if isinstance(q_offset, Tensor):
        q_offset = q_offset.clone()  # A static cache counts on in place.

    def admitted() -> Any:
        return masking_utils.sdpa_mask(
            batch_size=batch_size,
            q_length=q_length,
            kv_length=kv_length,
            q_offset=q_offset,
            kv_offset=kv_offset,
            mask_function=mask_function,
            attention_mask=attention_mask,
            allow_is_causal_skip=False,
            use_vmap=use_vmap,
            device=device,
        )

    def additive() -> Tensor:
        zero = torch.zeros((), dtype=dtype, device=device)
        return torch.where(admitted(), zero, torch.finfo(dtype).min)

    band = _band_of(mask_function)
    options: dict[str, Any] = {"mask": admitted()} if band is None else dict(band)
    valid = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
    if band is not None and valid is not None:
        options |= _padding_options(valid[:, kv_offset : kv_offset + kv_length].bool())
    if band:
        offset = q_offset - kv_offset
        if "kv_starts" in options:
            options["q_offset"] = offset - options["kv_starts"]
        elif isinstance(offset, Tensor):
            options["q_offset"] = offset.expand(batch_size)
        elif offset != kv_length - q_length:
            options["q_offset"] = offset
    if not options and allow_is_bidirectional_skip:
        return None

    if torch.compiler.is_compiling():
        mask: Any = additive()  # The compiler drops it, if nothing reads it.
        mask.foveal_description = options
        return mask  # type: ignore[no-any-return]
    like = torch.full((), torch.nan, dtype=dtype, device=device)
    like = like.expand(batch_size, 1, q_length, kv_length)
    return defer(like, options, additive, "transformers builds a dense mask")
