"""FlashInfer, for paged caches. It compiles each kernel with nvcc at its first use."""

import itertools
import math
from functools import partial
from typing import Any, NamedTuple

import torch

from foveal.bench._case import Entrant, Peers
from foveal.bench._peer_wheels import import_peer
from foveal.bench._shapes import AttentionShape
from foveal.bench._timing import Inputs

_WORKSPACE_BYTES = 1 << 28


class _Pages(NamedTuple):
    """A paged batch, in the order in which its plans take it."""

    query_starts: torch.Tensor
    page_starts: torch.Tensor
    pages: torch.Tensor
    keys_in_last_page: torch.Tensor


def _pages(table: torch.Tensor, page_size: int, queries: list[int], keys: list[int]) -> _Pages:
    counts = [math.ceil(length / page_size) for length in keys]
    return _Pages(
        table.new_tensor([0, *itertools.accumulate(queries)]),
        table.new_tensor([0, *itertools.accumulate(counts)]),
        torch.cat([row[:count] for row, count in zip(table, counts, strict=True)]),
        table.new_tensor([(length - 1) % page_size + 1 for length in keys]),
    )


def _pages_after(s: AttentionShape, inputs: Inputs, skipped_keys: int) -> _Pages:
    table = inputs["page_table"][:, skipped_keys // s.page_size :]
    queries = [sequence.queries for sequence in s.sequences]
    keys = [sequence.keys - skipped_keys for sequence in s.sequences]
    return _pages(table, s.page_size, queries, keys)


def _workspace(inputs: Inputs) -> torch.Tensor:
    return inputs["q"].new_zeros(_WORKSPACE_BYTES, dtype=torch.uint8)


def _dtypes(inputs: Inputs) -> dict[str, Any]:
    return {"q_data_type": inputs["q"].dtype, "kv_data_type": inputs["k"].dtype}


def _scales(inputs: Inputs) -> dict[str, float]:
    return {name: float(inputs[name]) for name in ("k_scale", "v_scale") if name in inputs}


def _plan_options(s: AttentionShape, inputs: Inputs) -> dict[str, Any]:
    features = {"causal": s.causal, "window_left": s.window - 1, "logits_soft_cap": s.softcap}
    return features | _dtypes(inputs)


def _batch(s: AttentionShape, inputs: Inputs, backend: str) -> Entrant:
    library = import_peer("flashinfer")
    wrapper = library.BatchPrefillWithPagedKVCacheWrapper(_workspace(inputs), backend=backend)
    sizes = s.heads, s.kv_heads, s.head_dim, s.page_size
    wrapper.plan(*_pages_after(s, inputs, 0), *sizes, **_plan_options(s, inputs))
    scales = _scales(inputs)
    return lambda x: wrapper.run(x["q"].flatten(0, -3), (x["k"], x["v"]), **scales)


def _cascade(s: AttentionShape, inputs: Inputs) -> Entrant:
    wrapper = import_peer("flashinfer").MultiLevelCascadeAttentionWrapper(2, _workspace(inputs))
    prefix = _pages(inputs["page_table"][:1], s.page_size, [s.tokens], [s.shared_prefix])
    levels = map(list, zip(prefix, _pages_after(s, inputs, s.shared_prefix), strict=True))
    wrapper.plan(*levels, s.heads, s.kv_heads, s.head_dim, s.page_size, **_plan_options(s, inputs))
    return lambda x: wrapper.run(x["q"].flatten(0, -3), (x["k"], x["v"]))


def _xqa(s: AttentionShape, inputs: Inputs) -> Entrant:
    decode = import_peer("flashinfer").decode.xqa_batch_decode_with_kv_cache
    workspace, scales = _workspace(inputs), _scales(inputs)
    return lambda x: decode(
        x["q"][:, 0],
        (x["k"], x["v"]),
        workspace,
        x["page_table"],
        x["kv_lens"],
        s.most_keys,
        bmm1_scale=scales["k_scale"] / math.sqrt(s.head_dim),
        bmm2_scale=scales["v_scale"],
    )


def _latent(s: AttentionShape, inputs: Inputs) -> Entrant:
    mla = import_peer("flashinfer").mla
    wrapper = mla.BatchMLAPagedAttentionWrapper(_workspace(inputs))
    channels = [s.v_dim, s.head_dim - s.v_dim]
    wrapper.plan(
        metadata=mla.MLAPlanMetadata.csr(*_pages_after(s, inputs, 0)[:3], inputs["kv_lens"]),
        num_heads=s.heads,
        head_dim_ckv=channels[0],
        head_dim_kpe=channels[1],
        page_size=s.page_size,
        causal=s.causal,
        sm_scale=1 / math.sqrt(s.head_dim),
        **_dtypes(inputs),
    )
    return lambda x: wrapper.run(query=x["q"].flatten(0, -3), kv_cache=x["k"][:, :, 0])


def variants(s: AttentionShape, inputs: Inputs) -> Peers:
    plain, quantised = not (s.window or s.softcap), s.kv_dtype == "e4m3"
    if not s.page_size or s.dtype == "e4m3" or (s.window and not s.causal):
        return {}
    if s.latent:
        fits = plain and s.kv_heads == 1 and not quantised
        return {"flashinfer": partial(_latent, s, inputs)} if fits else {}
    if s.v_dim != s.head_dim:
        return {}
    peers: Peers = {"flashinfer:fa2": partial(_batch, s, inputs, "fa2")}
    if not quantised:
        peers["flashinfer:fa3"] = partial(_batch, s, inputs, "fa3")
    if plain and quantised and s.most_queries == 1 and not s.prefill_seqs:
        peers["flashinfer:xqa"] = partial(_xqa, s, inputs)
    if plain and not quantised and s.shared_prefix:
        peers["flashinfer:cascade"] = partial(_cascade, s, inputs)
    return peers
