"""Context-parallel attention on `torch.distributed`: each rank holds a share of the keys.

Tensors are [batch, seq, heads, dim]. Partial results stay in float32 until they are merged by their
LSEs. If a rank is lost, the others raise within the process group's time-out.
"""

import functools
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import foveal
from foveal.integrations.torch._operators import result_dtype

__all__ = ["decode_attention", "ring_attention", "shard", "start_decode_attention", "unshard"]

_Group = dist.ProcessGroup | None


def _chunks(length: int, rank: int, ranks: int) -> tuple[range, range]:
    """The tokens of a rank: an early chunk and its late mirror, so that causal work is even."""
    bounds = [length * index // (2 * ranks) for index in range(2 * ranks + 1)]
    early, late = (range(bounds[i], bounds[i + 1]) for i in (rank, 2 * ranks - 1 - rank))
    return early, late


def _share(length: int, rank: int, ranks: int) -> int:
    return sum(map(len, _chunks(length, rank, ranks)))


def _halves(x: Tensor, chunks: tuple[range, range], dim: int = 1) -> Iterator[tuple[range, Tensor]]:
    return zip(chunks, torch.split(x, [len(chunk) for chunk in chunks], dim), strict=True)


def _whole_length(name: str, x: Tensor, dim: int, settings: object, group: _Group) -> int:
    """Also checks that the ranks agree: a transfer of the wrong size would hang or abort."""
    ranks = dist.get_world_size(group)
    own = torch.tensor([x.shape[dim], zlib.crc32(repr(settings).encode())], device=x.device)
    everyones = own.new_empty(2 * ranks)
    dist.all_gather_into_tensor(everyones, own, group)
    lengths, digests = everyones.view(ranks, 2).T.tolist()
    if len(set(digests)) > 1:
        raise ValueError(f"{name}: shapes, dtypes or options differ between ranks; here {settings}")
    length: int = sum(lengths)
    expected = [_share(length, rank, ranks) for rank in range(ranks)]
    if lengths != expected:
        raise ValueError(f"{name}: the ranks hold {lengths} tokens; expected shard's, {expected}")
    return length


def shard(x: Tensor, dim: int = 1, *, group: _Group = None) -> Tensor:
    """This rank's share of a whole sequence: of 2 x ranks chunks, the rank-th from each end."""
    chunks = _chunks(x.shape[dim], dist.get_rank(group), dist.get_world_size(group))
    return torch.cat([x.narrow(dim, chunk.start, len(chunk)) for chunk in chunks], dim)


def unshard(x: Tensor, dim: int = 1, *, group: _Group = None) -> Tensor:
    """The whole sequence, on every rank, from each rank's share."""
    x, ranks = x.movedim(dim, 0), dist.get_world_size(group)
    length = _whole_length("unshard", x, 0, (x.shape[1:], x.dtype), group)
    shares = [_share(length, rank, ranks) for rank in range(ranks)]
    padded = x.new_zeros(max(shares), *x.shape[1:])
    padded[: len(x)] = x
    gathered = [torch.empty_like(padded) for _ in shares]
    dist.all_gather(gathered, padded, group)
    whole = x.new_empty(length, *x.shape[1:])
    for rank, share in enumerate(shares):
        for chunk, part in _halves(gathered[rank][:share], _chunks(length, rank, ranks), 0):
            whole[chunk.start : chunk.stop] = part
    return whole.movedim(0, dim)


def _around_the_ring(
    k: Tensor, v: Tensor, length: int, group: _Group
) -> Iterator[tuple[int, Tensor, Tensor]]:
    """Each rank's keys and values in turn. The next travel while the caller works on these."""
    rank, ranks = dist.get_rank(group), dist.get_world_size(group)
    held = [k.contiguous(), v.contiguous()]
    for step in range(ranks - 1):
        tokens = _share(length, (rank - step - 1) % ranks, ranks)
        coming = [x.new_empty(len(x), tokens, *x.shape[2:]) for x in held]
        transfers = [
            dist.P2POp(operation, x, group=group, group_peer=peer % ranks)
            for operation, tensors, peer in (
                (dist.isend, held, rank + 1),
                (dist.irecv, coming, rank - 1),
            )
            for x in tensors
            if x.numel()
        ]
        requests = dist.batch_isend_irecv(transfers) if transfers else []
        yield (rank - step) % ranks, held[0], held[1]
        for request in requests:
            request.wait()
        held = coming
    yield (rank + 1) % ranks, held[0], held[1]


def _chunks_of_all_ranks(
    k: Tensor, v: Tensor, length: int, group: _Group
) -> Iterator[tuple[range, Tensor, Tensor]]:
    for owner, keys, values in _around_the_ring(k, v, length, group):
        chunks = _chunks(length, owner, dist.get_world_size(group))
        sizes = [len(chunk) for chunk in chunks]
        yield from zip(
            chunks, torch.split(keys, sizes, 1), torch.split(values, sizes, 1), strict=True
        )


def ring_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    group: _Group = None,
    causal: bool = False,
    window: tuple[int | None, int | None] | None = None,
    scale: float | None = None,
    softcap: float | None = None,
    alibi: Tensor | None = None,
    sinks: Tensor | None = None,
    return_lse: bool = False,
) -> Any:
    """Prefill: this rank's share of self-attention, from its shares of q, k and v.

    All ranks of `group` call it, with shares that `shard` cut. Options are `foveal.attention`'s.
    """
    options: dict[str, Any] = {"causal": causal, "window": window, "scale": scale}
    options |= {"softcap": softcap, "return_lse": True, "out_dtype": torch.float32}
    foveal.plan_attention(q, k, v, alibi=alibi, sinks=sinks, **options)  # Refuses bad arguments.
    if q.shape[1] != k.shape[1]:
        raise ValueError(f"ring_attention: k has {k.shape[1]} tokens; expected q's, {q.shape[1]}")
    settings = ([(len(x), *x.shape[2:], x.dtype) for x in (q, k, v)], options)
    length = _whole_length("ring_attention", q, 1, settings, group)
    rank, ranks = dist.get_rank(group), dist.get_world_size(group)
    left, right = (length if side is None else side for side in window or (None, None))
    right = 0 if causal else right

    own = list(enumerate(_halves(q, _chunks(length, rank, ranks))))
    merged: dict[int, tuple[Tensor, Tensor]] = {}
    for columns, keys, values in _chunks_of_all_ranks(k, v, length, group):
        for half, (rows, queries) in own:
            offset = rows.start - columns.start
            attend: Any = functools.partial(
                foveal.attention, queries, keys, values, q_offset=offset, alibi=alibi, **options
            )
            if half not in merged:  # Never skipped: it brings the sinks, and empty rows' zeros.
                merged[half] = attend(sinks=sinks)
            elif rows.start - left < columns.stop and columns.start < rows.stop + right:
                (out, lse), (part, part_lse) = merged[half], attend()
                foveal.merge([out, part], [lse, part_lse], out=out, lse=lse)
    outs, lses = zip(*merged.values(), strict=True)
    out = torch.cat([half.to(result_dtype(q)) for half in outs], 1)
    return (out, torch.cat(lses, 2)) if return_lse else out


def start_decode_attention(
    q: Tensor, k: Tensor, v: Tensor, *, group: _Group = None, **options: Any
) -> Callable[[], Any]:
    """Starts `decode_attention`, and returns the function that waits for its result.

    Work that is done in between overlaps with the exchange.
    """
    out, whole_lse = options.pop("out", None), options.pop("lse", None)
    return_lse = options.pop("return_lse", False) or whole_lse is not None
    out_dtype = options.pop("out_dtype", None) or (result_dtype(q) if out is None else None)
    if dist.get_rank(group) != 0:
        options.pop("sinks", None)  # The merge would count them once for each rank.
    part, lse = foveal.attention(q, k, v, return_lse=True, out_dtype=torch.float32, **options)
    message = torch.cat([part.flatten(), lse.flatten()])
    messages = message.new_empty(dist.get_world_size(group), len(message))
    request = dist.all_gather_into_tensor(messages.view(-1), message, group, async_op=True)

    def finish() -> Any:
        request.wait()
        outs, lses = messages.split_with_sizes([part.numel(), lse.numel()], 1)
        results = foveal.merge(
            torch.unflatten(outs, 1, part.shape),
            torch.unflatten(lses, 1, lse.shape),
            layout=options.get("layout", "bshd"),
            out=out,
            lse=whole_lse,
            out_dtype=out_dtype,
        )
        return results if return_lse else results[0]

    return finish


def decode_attention(
    q: Tensor, k: Tensor, v: Tensor, *, group: _Group = None, **options: Any
) -> Any:
    """Decode: attention over all ranks' keys, with one exchange. Every rank gets the same bits.

    Args:
        q: The same on every rank of `group`.
        k, v: Any share of the cache, an empty one too.
        options: `foveal.attention`'s, for this rank's share: its `kv_lens`, `page_table` and
            scales, and a `q_offset` that counts from its first key.
    """
    return start_decode_attention(q, k, v, group=group, **options)()
