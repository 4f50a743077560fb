"""What the plug-ins for vLLM and SGLang share."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch

from foveal import _core
from foveal._explain import ArraySpec, planning_arguments

LARGEST_HEAD = 512


def coarse_bound(length: int) -> int:
    """A little more than `length`, so that one plan serves many steps of decoding."""
    unit = 1 << max(length.bit_length() - 4, 6)
    return length + -length % unit


def build_kernels(calls: Iterable[partial[Any]], device: torch.device, ranks: Any) -> None:
    """Builds all that calls like these can need, whatever their lengths.

    Tensor-parallel `ranks` need the same kernels and share their cores and their kernel cache. So
    the first compiles, and the others then find its work there.
    """
    if device.type != "cuda":
        return
    calls = list(calls)
    if ranks.rank_in_group == 0:
        _warm(calls, device)
    if ranks.world_size > 1:
        ranks.barrier()
    if ranks.rank_in_group != 0:
        _warm(calls, device)


def _warm(calls: list[partial[Any]], device: Any) -> None:
    kernels, model = _core.KernelSet(), _core.device_model(str(device))
    for call in calls:
        q, k, _ = call.args
        if "page_table" not in call.keywords:
            continue
        for batch in (1, 4, 64, 256):
            for queries in (*range(1, 33), 64, 128, 512, 2048, 8192):
                for keys in (64, 512, 4096, 32768):
                    options = {
                        name: ArraySpec(x.shape, x.dtype) if isinstance(x, torch.Tensor) else x
                        for name, x in call.keywords.items()
                    } | {
                        "cu_seqlens_q": ArraySpec((batch + 1,), "int32"),
                        "kv_lens": ArraySpec((batch,), "int32"),
                        "page_table": ArraySpec((batch, 32768), "int32"),
                        "max_seqlen_q": queries,
                        "max_seqlen_k": keys,
                    }
                    pool = ArraySpec((8192, *k.shape[1:]), k.dtype, k.stride())
                    arrays = [ArraySpec((batch - 1 + queries, *q.shape[1:]), q.dtype), pool, pool]
                    kernels.add_attention(*planning_arguments(model, arrays, options), False)
    kernels.compile(0, lambda done, total: None)
