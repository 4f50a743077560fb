"""Calls for the CUDA backward kernel. Run as a program, it makes the named ones on the stand-in."""

import sys

import numpy as np
import pytest

import foveal
from support.arrays import BF16, F16, F32, INT8, normals, stored
from support.backends import Backend
from support.gradients import backward, check_gradients
from support.memory import HostMemory


def inputs(dtype, q_len, kv_len, head_dim, v_dim=None, batch=1, heads=2, kv_heads=1):
    keys = (batch, kv_len, kv_heads)
    return normals(
        dtype, (batch, q_len, heads, head_dim), (*keys, head_dim), (*keys, v_dim or head_dim)
    )


def positions(backend):
    """One pair of builds serves them all."""
    q, k, v = inputs(BF16, 70, 135, 64, batch=2)
    check_gradients(backend, q, k, v, causal=True, with_lse=True)
    k[0, :3] = k[1, 40:] = v[1, 40:] = np.nan
    lengths = {"kv_starts": np.array([3, 0]), "kv_lens": np.array([132, 40], np.int32)}
    check_gradients(backend, q, k, v, window=(20, 3), **lengths)


def packed(backend):
    q, k, v = (x[0] for x in inputs(BF16, 150, 200, 64, heads=4, kv_heads=2))
    q[:2] = q[140:] = k[190:] = v[190:] = np.nan
    bounds = {
        "cu_seqlens_q": np.array([2, 5, 5, 100, 140]),
        "cu_seqlens_k": np.array([0, 70, 80, 190, 190]),
    }
    for longest in ({}, {"max_seqlen_q": 95, "max_seqlen_k": 110}):
        check_gradients(
            backend, q, k, v, causal=True, q_offset=np.array([0, 0, -9, 4]), **bounds, **longest
        )


def layouts(backend):
    """Arrays that need a copy, a float32 grad_out, and gradients with any strides."""
    rng = np.random.default_rng(0)
    for storage in ("unaligned", "transposed", "reversed"):
        arrays = [
            stored(rng, x.swapaxes(1, 2), storage) for x in inputs(F16, 20, 70, 7, 10, batch=2)
        ]
        out = np.empty((2, 2, 20, 10), F32)
        check_gradients(backend, *arrays, out=out, layout="bhsd", storage=storage, scale=-0.4)


def empty(backend):
    for q_len, kv_len in ((0, 3), (3, 0)):
        q, k, v = inputs(BF16, q_len, kv_len, 64)
        out, lse = backend.attention(q, k, v)
        assert not any(x.any() for x in backward(backend, q, q, k, v, out, lse).values())


def biases(backend):
    q, k, v = inputs(F16, 70, 90, 32, batch=2)
    options = {"softcap": 2.0, "alibi": np.array([0.01, 0.1], F32), "causal": True}
    for shape in ((2, 2, 70, 90), (70, 90), (2, 1, 90), (70, 1)):
        mask, sinks = normals(F32, shape, shape[:2] if len(shape) == 4 else 2)
        check_gradients(backend, q, k, v, mask=mask, sinks=sinks, with_lse=True, **options)


def rows_with_no_key_and_with_the_lowest_float(backend):
    q, k, v = inputs(BF16, 20, 100, 16)
    mask = np.zeros((20, 100), BF16)
    mask[3], mask[17] = -3.38e38, -np.inf
    assert not check_gradients(backend, q, k, v, mask=mask)["q"][0, 17].any()


def chunks_drafts_and_a_bool_mask(backend):
    rng = np.random.default_rng(0)
    mask = foveal.prepare_mask(rng.random((70, 100)) < 0.7)
    drafts = rng.random((1, 70, 70)) < 0.7
    check_gradients(backend, *inputs(BF16, 70, 100, 40), mask=mask, draft_mask=drafts, chunk=45)


def head_sizes(backend):
    for sizes in ((128, 128), (192, 128), (256, 256)):
        check_gradients(backend, *inputs(BF16, 70, 70, *sizes, heads=1), causal=True)


def float32(backend):
    for size in (24, 256):
        check_gradients(backend, *inputs(F32, 35, 40, size, heads=1), causal=True)


def refusals(backend):
    q, k, v = inputs(F16, 2, 2, 8)
    calls = {
        "page_table or": ((q, k, v), {"page_table": np.zeros((1, 1), np.int32)}),
        "8-bit": ((q, k.astype(INT8), v.astype(INT8)), {}),
        "a head size above 256": (inputs(F16, 2, 2, 264), {}),
        "dropout": ((q, k, v), {"dropout": 0.1, "seed": 0}),
        "score_mod": ((q, k, v), {"score_mod": lambda score, *_: 2 * score}),
    }
    for words, (arrays, options) in calls.items():
        lse = np.zeros((1, 2, 2), F32)
        with pytest.raises(ValueError, match=f"only the CPU's backward kernel takes {words}"):
            backward(backend, arrays[0], *arrays, arrays[0], lse, **options)


QUICK = (positions, empty, refusals)
SLOW = (
    *(packed, layouts, biases, rows_with_no_key_and_with_the_lowest_float),
    *(chunks_drafts_and_a_bool_mask, head_sizes, float32),
)


class StandIn(Backend):
    """Its forward calls run on the CPU."""

    class Memory(HostMemory):
        dlpack_device = (2, 0)

    def __init__(self):
        super().__init__("cuda")
        self.memory, self.attention = self.Memory, Backend("cpu").attention


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name](StandIn())
