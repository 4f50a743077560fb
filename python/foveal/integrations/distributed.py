"""Context-parallel attention on `torch.distributed`: each rank holds a share of the keys.

Tensors are [batch, seq, heads, dim]. Partial results stay in float32 until they are merged by their
LSEs. If a rank is lost, the others raise within the process group's time-out.
"""

import functools
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

import foveal
from foveal.integrations.torch._gradients import needs_gradient, why_no_gradient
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


def _gathered(x: Tensor, dim: int, group: _Group) -> Tensor:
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


class _Unshard(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, dim: int, group: _Group) -> Tensor:
        ctx.dim, ctx.group = dim, group
        return _gathered(x, dim, group)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return shard(gradient, ctx.dim, group=ctx.group), None, None


def unshard(x: Tensor, dim: int = 1, *, group: _Group = None) -> Tensor:
    """The whole sequence, on every rank, from each rank's share.

    For its gradient, every rank forms the same loss from the result.
    """
    whole: Tensor = _Unshard.apply(x, dim, group)  # type: ignore[no-untyped-call]
    return whole


@dataclass
class _Ring:
    """One call's ranks, and its options for each pair of a chunk of queries and one of keys."""

    group: _Group
    length: int
    options: dict[str, Any]

    def __post_init__(self) -> None:
        self.rank, self.ranks = dist.get_rank(self.group), dist.get_world_size(self.group)

    def _pass_on(self, held: list[Tensor], owner: int) -> Callable[[], list[Tensor]]:
        """Sends what is of `owner`'s keys to the next rank. Gives the wait for what comes."""
        if self.ranks == 1:
            return lambda: held
        tokens = _share(self.length, (owner - 1) % self.ranks, self.ranks)
        coming = [x.new_empty(len(x), tokens, *x.shape[2:]) for x in held]
        transfers = [
            dist.P2POp(operation, x, group=self.group, group_peer=peer % self.ranks)
            for operation, tensors, peer in (
                (dist.isend, held, self.rank + 1),
                (dist.irecv, coming, self.rank - 1),
            )
            for x in tensors
            if x.numel()
        ]
        requests = dist.batch_isend_irecv(transfers) if transfers else []

        def wait() -> list[Tensor]:
            for request in requests:
                request.wait()
            return coming

        return wait

    def _around(self, k: Tensor, v: Tensor) -> Iterator[tuple[int, list[Tensor]]]:
        """Each rank's keys and values in turn. The next travel while the caller works on these."""
        held = [k.contiguous(), v.contiguous()]
        for step in range(self.ranks - 1):
            owner = (self.rank - step) % self.ranks
            wait = self._pass_on(held, owner)
            yield owner, held
            held = wait()
        yield (self.rank + 1) % self.ranks, held

    def _pairs(self, owner: int) -> Iterator[tuple[int, slice, slice, dict[str, Any]]]:
        """Which half of this rank's queries, where it and `owner`'s keys lie, and the options.

        A half's first pair is never skipped: it brings the sinks, and empty rows' zeros.
        """
        window = self.options["window"] or (None, None)
        left, right = (self.length if side is None else side for side in window)
        right = 0 if self.options["causal"] else right

        def places(rank: int) -> Iterator[tuple[int, tuple[range, slice]]]:
            early, late = _chunks(self.length, rank, self.ranks)
            return enumerate([(early, slice(len(early))), (late, slice(len(early), None))])

        for part, (columns, keys) in places(owner):
            for half, (rows, queries) in places(self.rank):
                options = self.options | {"q_offset": rows.start - columns.start}
                if owner == self.rank and part == 0:
                    yield half, queries, keys, options
                elif rows.start - left < columns.stop and columns.start < rows.stop + right:
                    yield half, queries, keys, options | {"sinks": None}

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        merged: dict[int, tuple[Tensor, Tensor]] = {}
        for owner, held in self._around(k, v):
            for half, queries, keys, options in self._pairs(owner):
                part = foveal.attention(
                    q[:, queries], held[0][:, keys], held[1][:, keys], **options
                )
                out, lse = merged.setdefault(half, part)
                if out is not part[0]:
                    foveal.merge([out, part[0]], [lse, part[1]], out=out, lse=lse)
        outs, lses = zip(*merged.values(), strict=True)
        return torch.cat([half.to(result_dtype(q)) for half in outs], 1), torch.cat(lses, 2)

    def backward(self, grad_out: Tensor, grad_lse: Tensor, *saved: Tensor) -> list[Tensor | None]:
        """The keys go round again, and the sums of their gradients follow them, one step behind."""
        q, k, v, out, lse = saved
        zeros = functools.partial(
            torch.zeros_like, dtype=torch.float32, memory_format=torch.contiguous_format
        )
        sinks = self.options["sinks"]
        grad_q, grad_sinks = zeros(q), None if sinks is None else zeros(sinks)
        from_earlier_ranks: Callable[[], list[Tensor]] = list
        for owner, held in self._around(k, v):
            sums = [zeros(x) for x in held]
            for _, queries, keys, options in self._pairs(owner):
                totals = {"q": grad_q[:, queries], "k": sums[0][:, keys], "v": sums[1][:, keys]}
                if grad_sinks is not None and options["sinks"] is not None:
                    totals["sinks"] = grad_sinks
                options.update({f"grad_{name}": x.new_empty(x.shape) for name, x in totals.items()})
                parts = foveal.attention_backward(
                    grad_out[:, queries],
                    q[:, queries],
                    held[0][:, keys],
                    held[1][:, keys],
                    out[:, queries],
                    lse[..., queries],
                    grad_lse=grad_lse[..., queries],
                    **options,
                )
                for name, total in totals.items():
                    total += parts[name]
            for total, earlier in zip(sums, from_earlier_ranks(), strict=False):
                total += earlier
            from_earlier_ranks = self._pass_on(sums, owner)
        return [grad_q, *from_earlier_ranks(), grad_sinks]


class _RingAttention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, ring: _Ring, q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None
    ) -> Any:
        results = ring.forward(q, k, v)
        ctx.ring = ring
        ctx.save_for_backward(q, k, v, *results, sinks)
        return results

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor, grad_lse: Tensor) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError("ring_attention has no second derivative; leave create_graph off")
        return None, *ctx.ring.backward(grad_out, grad_lse, *ctx.saved_tensors[:-1])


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
    """Prefill or training: this rank's share of self-attention, from its shares of q, k and v.

    All ranks of `group` call it, with shares that `shard` cut. Options are `foveal.attention`'s.
    If it needs a gradient, all must run its backward pass too. That of `sinks` is for this rank's
    queries, so the ranks' are to be summed, as for any parameter.
    """
    options: dict[str, Any] = {"causal": causal, "window": window, "scale": scale}
    options |= {"softcap": softcap, "return_lse": True, "out_dtype": torch.float32}
    arrays: dict[str, Any] = {"q": q, "k": k, "v": v, "alibi": alibi, "sinks": sinks}
    trains = needs_gradient(*arrays.values())
    if trains and (reason := why_no_gradient(arrays)):
        raise ValueError(f"ring_attention: {reason}")
    with torch.no_grad():
        foveal.plan_attention(**arrays, **options)  # Refuses bad arguments.
    if q.shape[1] != k.shape[1]:
        raise ValueError(f"ring_attention: k has {k.shape[1]} tokens; expected q's, {q.shape[1]}")
    settings = ([(len(x), *x.shape[2:], x.dtype) for x in (q, k, v)], options, trains)
    length = _whole_length("ring_attention", q, 1, settings, group)
    ring = _Ring(group, length, options | {"alibi": alibi, "sinks": sinks})
    out, lse = _RingAttention.apply(ring, q, k, v, sinks)  # type: ignore[no-untyped-call]
    return (out, lse) if return_lse else out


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
