"""What each rank of test_distributed.py does. Run: python ranks.py FOLDER

The ranks are forks of this process, so that torch is imported once.
"""

import multiprocessing
import os
import sys
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.testing import assert_close

import foveal
from foveal.integrations import distributed
from foveal.integrations.torch import attention

TIMEOUT_SECONDS = 1


def inputs(length, dtype=torch.float32):
    return [torch.randn(2, length, heads, dim).to(dtype) for heads, dim in ((4, 8), (2, 8), (2, 6))]


def prefill(rank, ranks):
    extras = {"alibi": torch.rand(4), "sinks": torch.randn(4), "softcap": 2.0, "scale": 0.5}
    for length in (3, 16, 37):
        for options in ({}, {"causal": True}, {"window": (5, 2)}, {"causal": True} | extras):
            whole = inputs(length)
            shares = map(distributed.shard, whole)
            out, lse = distributed.ring_attention(*shares, return_lse=True, **options)
            results = distributed.unshard(out), distributed.unshard(lse, -1)
            assert_close(results, foveal.attention(*whole, return_lse=True, **options))


def gradients(rank, ranks):
    for length in (3, 37):
        sinks = torch.randn(4, requires_grad=True)
        extras = {"alibi": torch.rand(4), "sinks": sinks, "softcap": 2.0, "causal": True}
        for options in ({}, {"window": (5, 2)}, extras):
            whole = [x.requires_grad_() for x in inputs(length)]
            wanted = whole + [sinks] * ("sinks" in options)
            expected = attention(*whole, return_lse=True, **options)
            pulls = [torch.randn_like(x) for x in expected]
            shares = map(distributed.shard, whole)
            out, lse = distributed.ring_attention(*shares, return_lse=True, **options)
            results = distributed.unshard(out), distributed.unshard(lse, -1)
            actual = torch.autograd.grad(results, wanted, pulls)
            for gradient in actual:
                dist.all_reduce(gradient)
            assert_close(actual, torch.autograd.grad(expected, wanted, pulls))
    with pytest.raises(RuntimeError, match="no second derivative"):
        out = distributed.ring_attention(*map(distributed.shard, whole))
        torch.autograd.grad(out.sum(), whole, create_graph=True)


def fp8(rank, ranks):
    whole = inputs(16, torch.float8_e4m3fn)
    out = distributed.unshard(distributed.ring_attention(*map(distributed.shard, whole)))
    assert_close(out, foveal.attention(*whole), atol=2e-2, rtol=2e-2)


def balance(rank, ranks):
    """Under causal, every rank scores as many pairs, and skips the chunks that it cannot see."""
    shares = [distributed.shard(x) for x in inputs(16 * ranks, torch.bfloat16)]
    offsets, real = [], foveal.attention

    def counted(*arrays, **options):
        offsets.append(options["q_offset"])
        return real(*arrays, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(foveal, "attention", counted)
        assert distributed.ring_attention(*shares, causal=True).dtype == torch.bfloat16
    assert len(offsets) == 2 * ranks + 1 and offsets.count(0) == 2 and min(offsets) == 0


def decode(rank, ranks):
    q, k, v = inputs(23)
    q, sinks = q[:, -2:], torch.randn(4)
    begin, end = {2: [0, 9, 23], 4: [0, 9, 9, 22, 23]}[ranks][rank : rank + 2]
    share = k[:, begin:end], v[:, begin:end]
    options = {"causal": True, "sinks": sinks, "return_lse": True}
    results = distributed.decode_attention(q, *share, q_offset=21 - begin, **options)
    assert_close(results, foveal.attention(q, k, v, **options))
    everyones = [torch.empty_like(results[0]) for _ in range(ranks)]
    dist.all_gather(everyones, results[0])
    assert all(torch.equal(out, results[0]) for out in everyones)

    given = {"out": torch.empty_like(results[0]), "lse": torch.empty_like(results[1])}
    distributed.decode_attention(q, *share, q_offset=21 - begin, **options, **given)
    assert_close(tuple(given.values()), results)

    finish = distributed.start_decode_attention(
        *(x.transpose(1, 2).half() for x in (q, *share)), layout="bhsd"
    )
    expected = foveal.attention(q.half(), k.half(), v.half())
    assert_close(finish().transpose(1, 2), expected, atol=2e-3, rtol=2e-3)


def subgroups(rank, ranks):
    groups = [dist.new_group(list(range(first, ranks, 2))) for first in range(2)]
    whole, group = inputs(10), groups[rank % 2]
    shares = (distributed.shard(x, group=group) for x in whole)
    out = distributed.ring_attention(*shares, causal=True, group=group)
    assert_close(distributed.unshard(out, group=group), foveal.attention(*whole, causal=True))


def disagreement(rank, ranks):
    with pytest.raises(ValueError, match="expected shard's"):
        distributed.ring_attention(*inputs(4 + 5 * rank))
    with pytest.raises(ValueError, match="differ between ranks"):
        distributed.ring_attention(*inputs(4), causal=rank == 0)


def lose_last_rank(rank, ranks, operation, fate):
    """It is lost in the middle of the call, once the ranks have met."""
    group = dist.new_group(timeout=timedelta(seconds=TIMEOUT_SECONDS))
    dist.barrier()
    if rank == ranks - 1:
        dist.batch_isend_irecv = foveal.attention = lambda *_, **__: (fate(), os._exit(0))
    begin = time.monotonic()
    with pytest.raises(RuntimeError) as error:
        operation(*inputs(4), group=group)
    assert time.monotonic() - begin < TIMEOUT_SECONDS + 4, error


def exit_in_ring(rank, ranks):
    lose_last_rank(rank, ranks, distributed.ring_attention, lambda: None)


def hang_in_ring(rank, ranks):
    lose_last_rank(rank, ranks, distributed.ring_attention, lambda: time.sleep(60))


def hang_in_decode(rank, ranks):
    lose_last_rank(rank, ranks, distributed.decode_attention, lambda: time.sleep(60))


def run_rank(scenario, rank, ranks, store):
    dist.init_process_group(
        "gloo", f"file://{store}", timedelta(seconds=60), world_size=ranks, rank=rank
    )
    torch.manual_seed(0)
    scenario(rank, ranks)
    if scenario in HEALTHY:
        dist.barrier()


HEALTHY = (prefill, gradients, fp8, balance, decode, subgroups, disagreement)
LOSSES = ((exit_in_ring, 4), (hang_in_ring, 2), (hang_in_decode, 2))

if __name__ == "__main__":
    fork = multiprocessing.get_context("fork")
    for scenario, ranks in [*((one, ranks) for one in HEALTHY for ranks in (2, 4)), *LOSSES]:
        name = f"{scenario.__name__}-{ranks}"
        processes = [
            fork.Process(target=run_rank, args=(scenario, rank, ranks, f"{sys.argv[1]}/{name}"))
            for rank in range(ranks)
        ]
        for process in processes:
            process.start()
        survivors = processes if scenario in HEALTHY else processes[:-1]
        for process in survivors:
            process.join()
        processes[-1].kill()
        print(name, "failed" if any(process.exitcode for process in survivors) else "passed")
        sys.stdout.flush()
