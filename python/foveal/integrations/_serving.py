"""What the plug-ins for vLLM and SGLang share."""

import logging
import time
from functools import partial
from typing import Any

import foveal

LARGEST_HEAD = 512


def coarse_bound(length: int) -> int:
    """A little more than `length`, so that one plan serves many steps of decoding."""
    unit = 1 << max(length.bit_length() - 4, 6)
    return length + -length % unit


def build_kernels(examples: list[partial[Any]], log: logging.Logger) -> None:
    """Builds and loads all that these calls of attention, and their appends, need at any length."""
    if not examples:
        return
    begin, compiled = time.perf_counter(), foveal.compilations()
    arrays = [example.args for example in examples]
    appends = [
        foveal.Layer(q.shape[-2], k.shape[-2], k.shape[-1], dtype=q.dtype, kv_dtype=k.dtype)
        for q, k, _ in arrays
    ]
    count = foveal.warm([*examples, *appends], device=arrays[0][0].device, calls=["append"])
    log.info(
        "foveal has %d kernels ready after %.1f s; it compiled %d",
        count,
        time.perf_counter() - begin,
        foveal.compilations() - compiled,
    )
