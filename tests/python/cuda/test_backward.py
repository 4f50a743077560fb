"""The two CUDA backward kernels, on a GPU or under `make test-cuda-shim`."""

import numpy as np
import pytest

import foveal
from foveal.integrations.torch import attention
from support.arrays import BF16, F16, F32, INT8, normals, stored
from support.gradients import backward, check_gradients
from support.reference import assert_same_bits

pytestmark = pytest.mark.backends("hopper", "cuda")


def inputs(dtype, q_len, kv_len, head_dim, v_dim=None, batch=1, heads=2, kv_heads=1):
    keys = (batch, kv_len, kv_heads)
    return normals(
        dtype, (batch, q_len, heads, head_dim), (*keys, head_dim), (*keys, v_dim or head_dim)
    )


def test_positions(backend):
    """One pair of builds serves them all."""
    q, k, v = inputs(BF16, 70, 135, 64, batch=2)
    check_gradients(backend, q, k, v, causal=True, with_lse=True)
    k[0, :3] = k[1, 40:] = v[1, 40:] = np.nan
    lengths = {"kv_starts": np.array([3, 0]), "kv_lens": np.array([132, 40], np.int32)}
    check_gradients(backend, q, k, v, window=(20, 3), **lengths)


def test_packed(backend):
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


def test_layouts(backend):
    """Arrays that need a copy, a float32 grad_out, and gradients with any strides."""
    rng = np.random.default_rng(0)
    for storage in ("unaligned", "transposed", "reversed"):
        arrays = [
            stored(rng, x.swapaxes(1, 2), storage) for x in inputs(F16, 20, 70, 7, 10, batch=2)
        ]
        out = np.empty((2, 2, 20, 10), F32)
        check_gradients(backend, *arrays, out=out, layout="bhsd", storage=storage, scale=-0.4)


def test_empty(backend):
    for q_len, kv_len in ((0, 3), (3, 0)):
        q, k, v = inputs(BF16, q_len, kv_len, 64)
        out, lse = backend.attention(q, k, v)
        assert not any(x.any() for x in backward(backend, q, q, k, v, out, lse).values())


def test_biases(backend):
    q, k, v = inputs(F16, 70, 90, 32, batch=2)
    options = {"softcap": 2.0, "alibi": np.array([0.01, 0.1], F32), "causal": True}
    for shape in ((2, 2, 70, 90), (70, 90), (2, 1, 90), (70, 1)):
        mask, sinks = normals(F32, shape, shape[:2] if len(shape) == 4 else 2)
        check_gradients(backend, q, k, v, mask=mask, sinks=sinks, with_lse=True, **options)


def test_rows_with_no_key_and_with_the_lowest_float(backend):
    q, k, v = inputs(BF16, 20, 100, 16)
    mask = np.zeros((20, 100), BF16)
    mask[3], mask[17] = -3.38e38, -np.inf
    assert not check_gradients(backend, q, k, v, mask=mask)["q"][0, 17].any()


def test_chunks_drafts_and_a_bool_mask(backend):
    rng = np.random.default_rng(0)
    mask = foveal.prepare_mask(rng.random((70, 100)) < 0.7)
    drafts = rng.random((1, 70, 70)) < 0.7
    check_gradients(backend, *inputs(BF16, 70, 100, 40), mask=mask, draft_mask=drafts, chunk=45)


@pytest.mark.backends("cuda")
def test_dropout(backend):
    q, k, v = inputs(BF16, 70, 100, 32, batch=2)
    options = {"dropout": 0.3, "seed": 5, "kv_starts": np.array([7, 0]), "causal": True}
    check_gradients(backend, q, k, v, mask=normals(F32, (70, 100))[0], **options)


@pytest.mark.parametrize("sizes", [(128, 128), (192, 128), (256, 256), (72, 40)], ids=str)
def test_head_sizes(backend, sizes):
    check_gradients(backend, *inputs(BF16, 70, 70, *sizes, heads=1), causal=True)


@pytest.mark.backends("hopper")
@pytest.mark.parametrize("sizes", [(64, 64), (128, 128), (192, 128), (256, 256)], ids=str)
def test_many_tiles_of_many_steps(backend, sizes):
    """If three blocks take them all, each ring goes round many times."""
    q, k, v = inputs(F16, 530, 700, *sizes, batch=2, heads=4, kv_heads=2)
    for rule in ({}, {"causal": True}, {"window": (300, 70)}):
        check_gradients(backend, q, k, v, **rule, compute_units=3)
    k[1, 333:] = v[1, 333:] = np.nan
    check_gradients(backend, q, k, v, causal=True, kv_lens=np.array([700, 333]))


def test_the_bits_depend_on_neither_the_blocks_nor_the_batch(backend):
    q, k, v = inputs(BF16, 300, 300, 64, batch=3)
    arrays = (q, q, k, v, *backend.attention(q, k, v, causal=True))
    whole = backward(backend, *arrays, causal=True)
    alone = backward(backend, *(x[1:2] for x in arrays), causal=True, compute_units=2)
    for name, gradient in alone.items():
        assert_same_bits(gradient, whole[name][1:2])


def test_an_lse_with_too_few_digits(backend):
    """The first keys tie for the best score of the later rows."""
    q, k, v = inputs(BF16, 200, 200, 64)
    q[..., 0] = k[..., 0] = 0
    q[:, 150:], k[:, :5] = 0, 0
    q[:, 150:, :, 0] = k[:, :5, :, 0] = 2**15
    check_gradients(backend, q, k, v, causal=True)


def test_functions(backend):
    q, k, v = inputs(BF16, 300, 400, 32, batch=2)
    table = normals(F32, (2, 9))[0]
    check_gradients(backend, q, k, v, mask_mod=lambda b, h, q, k: q // 140 == k // (130 + 70 * b))
    check_gradients(
        backend, q, k, v, causal=True, softcap=4.0,
        score_mod=lambda s, b, h, q, k: np.tanh(s) * 2 + table[h, (q - k) % 9],
        mask_mod=lambda b, h, q, k: (q + k) % 5 != h,
    )  # fmt: skip


@pytest.mark.backends("cuda")
def test_float32(backend):
    for size in (24, 256):
        check_gradients(backend, *inputs(F32, 35, 40, size, heads=1), causal=True)


def test_refusals(backend):
    q, k, v = inputs(F16, 2, 2, 8)
    calls = {
        "page_table or": ((q, k, v), {"page_table": np.zeros((1, 1), np.int32)}),
        "8-bit": ((q, k.astype(INT8), v.astype(INT8)), {}),
        "a head size above 256": (inputs(F16, 2, 2, 264), {}),
    }
    for words, (arrays, options) in calls.items():
        lse = np.zeros((1, 2, 2), F32)
        with pytest.raises(ValueError, match=f"only the CPU's backward kernel takes {words}"):
            backward(backend, arrays[0], *arrays, arrays[0], lse, **options)


def test_autograd_repeats_its_bits_on_a_busy_gpu(gpu_torch):
    torch = gpu_torch
    q, k, v = (
        torch.randn(2, 1500, heads, 128, device="cuda").bfloat16().requires_grad_()
        for heads in (8, 2, 2)
    )
    out = attention(q, k, v, causal=True)
    grad_out, noise, other = (
        torch.randn_like(out),
        torch.randn(2048, 2048, device="cuda"),
        torch.cuda.Stream(),
    )
    first = torch.autograd.grad(out, (q, k, v), grad_out, retain_graph=True)
    for _ in range(100):
        with torch.cuda.stream(other):
            noise @ noise
        again = torch.autograd.grad(out, (q, k, v), grad_out, retain_graph=True)
        assert all(map(torch.equal, again, first))
    torch.cuda.synchronize()
    wide = [x.detach().double().transpose(1, 2).requires_grad_() for x in (q, k, v)]
    exact = torch.nn.functional.scaled_dot_product_attention(*wide, is_causal=True, enable_gqa=True)
    for actual, expected in zip(
        first, torch.autograd.grad(exact, wide, grad_out.double().transpose(1, 2)), strict=True
    ):
        assert (actual.transpose(1, 2) - expected).norm() < 1e-2 * expected.norm()
