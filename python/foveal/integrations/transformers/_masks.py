"""Turns transformers' description of a mask into options of `foveal.attention`, once a step."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor
from transformers import masking_utils
from transformers.utils.import_utils import is_jit_tracing

from foveal.integrations.torch._hand_back import is_recorded
from foveal.integrations.transformers._deferred import Deferred, is_readable
from foveal.integrations.transformers._host import as_additive, defaults_to_sdpa

_ALL_OF = masking_utils.and_masks().__code__
_LOOKS_BACK = masking_utils.sliding_window_overlay(1).__code__
_LOOKS_AROUND = masking_utils.sliding_window_bidirectional_overlay(1).__code__
_IN_CHUNK = masking_utils.chunked_overlay(1, torch.zeros(0)).__code__


class _DeferredMask(Deferred):
    def _unread(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Self | None:
        like, options = self._like, self.foveal_description
        if func is Tensor.__getitem__:
            cut = self._queries_cut_by(args[0])
            if cut is None:
                return None
            like = like[:, :, cut:]
            if "q_offset" in options:
                options = options | {"q_offset": options["q_offset"] + cut}
        elif func not in (Tensor.contiguous, Tensor.clone, Tensor.detach):
            return super()._unread(func, *args, **kwargs)
        return self.of(like, options, lambda: func(self._build(), *args, **kwargs), self._work)

    def _queries_cut_by(self, index: Any) -> int | None:
        """How many of the first queries an index leaves out, if it keeps all the rest."""
        if not isinstance(index, tuple) or not all(isinstance(part, slice) for part in index):
            return None
        whole = [range(size) for size in self.shape]
        kept = [axis[part] for axis, part in zip(whole, index, strict=False)] + whole[len(index) :]
        cut = len(whole[2]) - len(kept[2])
        whole[2] = whole[2][cut:]
        return cut if kept == whole else None


def _band_of(function: Any) -> dict[str, Any] | None:
    """`causal`, `window` and `chunk`, if they say all that the function does.

    Chunks count from `origin`, each row's first token after its padding.
    """
    if function is masking_utils.causal_mask_function:
        return {"causal": True}
    if function is masking_utils.bidirectional_mask_function:
        return {}
    code = getattr(function, "__code__", None)
    if torch.compiler.is_dynamo_compiling():
        return None  # The compiler cannot look into a closure.
    if code not in (_ALL_OF, _LOOKS_BACK, _LOOKS_AROUND, _IN_CHUNK):
        return None
    captured = function.__closure__[0].cell_contents
    if code is _IN_CHUNK:
        return {"chunk": captured, "origin": function.__closure__[1].cell_contents}
    if code is not _ALL_OF:
        return {"window": (captured - 1, None) if code is _LOOKS_BACK else (captured, captured)}
    band: dict[str, Any] = {}
    for part in map(_band_of, captured):
        if part is None or part.keys() & band.keys():
            return None
        band |= part
    return band


def _promised_band(size: int, padding: Tensor | None, config: Any) -> dict[str, Any] | None:
    """Of a causal mask with no overlay but a window or chunks of that size."""
    if size != getattr(config, "attention_chunk_size", None):
        return {"causal": True, "window": (size - 1, None)}
    if size == getattr(config, "sliding_window", None):
        return None
    origin = None if padding is None else (padding.cumsum(1) == 0).sum(1)
    return {"causal": True, "chunk": size, "origin": origin}


def _padding_options(valid: Tensor, reach: int | None) -> dict[str, Tensor]:
    """Padded keys are not even read if each row of `valid`, [batch, keys], is one run.

    No query sees a key from `reach` on. It is None in a static cache's steps, whose options must
    keep their form, or each new one is compiled.
    """
    mask = {"mask": valid[:, None, None, :]}
    if not is_readable(valid):
        return mask
    valid = valid[:, :reach]
    if reach is not None and valid.all():
        return {}
    starts, lengths = valid.byte().argmax(1), valid.sum(1)
    behind_start = torch.arange(valid.shape[1], device=valid.device) >= starts[:, None]
    if not torch.equal(valid, behind_start & (behind_start.cumsum(1) <= lengths[:, None])):
        return mask
    return {"kv_starts": starts, "kv_lens": lengths}


def _options_of(
    band: dict[str, Any], valid: Tensor | None, offset: Any, shape: tuple[int, ...]
) -> dict[str, Any]:
    """`offset` is the first query's position among the keys."""
    batch_size, _, q_length, kv_length = shape
    options = dict(band)
    is_fixed = not isinstance(offset, Tensor)
    if valid is not None:
        reach = offset + q_length if is_fixed and "causal" in band else kv_length
        options |= _padding_options(valid, reach if is_fixed else None)
    if band and "kv_starts" in options:
        options["q_offset"] = offset - options["kv_starts"]
    elif band and not is_fixed:
        options["q_offset"] = offset.expand(batch_size)
    elif band and (is_jit_tracing() or offset != kv_length - q_length):
        options["q_offset"] = offset
    return options


def _starts_unpadded(valid: Tensor | None) -> bool:
    return valid is None or (is_readable(valid) and bool(valid[:, 0].all()))


def _chunk_options(
    band: dict[str, Any], origin: Tensor, valid: Tensor | None, q_offset: Any, kv_offset: int
) -> dict[str, Any]:
    """foveal counts chunks from the first valid key, so that is where the first query's begins."""
    size = band["chunk"]
    starts = origin + (q_offset - origin).clamp(min=0) // size * size - kv_offset
    options = band | {"kv_starts": starts, "q_offset": q_offset - kv_offset - starts}
    if valid is not None:
        unseen = torch.arange(valid.shape[1], device=valid.device) < starts[:, None]
        if isinstance(q_offset, Tensor) or not is_readable(valid) or not (valid | unseen).all():
            options["mask"] = valid[:, None, None, :]
    return options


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
    allow_is_causal_skip: bool = False,
    allow_is_bidirectional_skip: bool = False,
    local_size: int | None = None,
    use_vmap: bool = False,
    config: Any = None,
    **_: Any,
) -> Tensor | None:
    """The mask of the model's default attention: unbuilt, if options can say the same."""
    if isinstance(q_offset, Tensor):
        # A static cache counts on in place. A prefill can afford to wait for its count.
        q_offset = int(q_offset) if is_readable(q_offset) and q_length > 1 else q_offset.clone()
    is_boolean = defaults_to_sdpa(type(config))

    def build() -> Tensor:
        admitted: Any = masking_utils.sdpa_mask(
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
        return admitted if is_boolean else as_additive(admitted, dtype)

    band = _band_of(mask_function)
    if allow_is_causal_skip and local_size is not None:  # The host's word that it has no overlay.
        if band is None and torch.compiler.is_dynamo_compiling():
            band = _promised_band(local_size, attention_mask, config)
        keeps_its_size = not (is_jit_tracing() or torch.compiler.is_exporting())
        if band and keeps_its_size and kv_offset == 0 and kv_length < local_size:
            band = {"causal": True}  # The keys lie in one window or chunk.
    if band is None or ("chunk" in band and kv_offset and q_offset - kv_offset < band["chunk"] - 1):
        return build()  # In the second case the cache has dropped the start of a chunk.
    valid = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
    if valid is not None:
        valid = valid[:, kv_offset : kv_offset + kv_length].bool()
    shape = (batch_size, 1, q_length, kv_length)
    origin = band.pop("origin", None)
    if "chunk" in band and (kv_offset or not _starts_unpadded(valid)):
        if origin is None:
            origin = torch.zeros(batch_size, dtype=torch.long, device=device)
        options = _chunk_options(band, origin, valid, q_offset, kv_offset)
    else:
        options = _options_of(band, valid, q_offset - kv_offset, shape)
    if not options and allow_is_bidirectional_skip:
        return None

    element = torch.zeros((), dtype=torch.bool if is_boolean else dtype, device=device)
    if is_recorded(element):
        mask: Any = build()  # The graph drops it, if nothing reads it.
        mask.foveal_description = options
        return mask  # type: ignore[no-any-return]
    like = element.expand(shape)
    return _DeferredMask.of(like, options, build, "transformers builds a dense mask")
