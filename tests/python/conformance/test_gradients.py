"""attention_backward against float64, with every option of the forward pass."""

import tracemalloc

import numpy as np
import pytest

import foveal
from support import reference
from support.arrays import BF16, F16, F32, STORAGES, normal, normals, pick
from support.cases import draw_call, variants
from support.gradients import backward, check_gradients, expected_gradients

on_cpu = pytest.mark.backends("cpu")


def check_variant(backend, variant):
    rng = np.random.default_rng(variant.seed)
    call = draw_call(variant, 0)
    if rng.random() < 0.3:
        call.update(dropout=0.25, seed=variant.seed)
    if rng.random() < 0.2:
        call.update(chunk=pick(rng, (1, 7, 50, 200)))
    check_gradients(backend, **call, with_lse=rng.random() < 0.4, storage=pick(rng, STORAGES))


@on_cpu
@pytest.mark.parametrize("variant", list(variants(range(35))), ids=str)
def test_sweep(backend, variant):
    check_variant(backend, variant)


@on_cpu
@pytest.mark.full
@pytest.mark.parametrize("variant", list(variants(range(35, 300))), ids=str)
def test_long_sweep(backend, variant):
    check_variant(backend, variant)


def test_the_reference_is_the_derivative_of_the_forward_reference():
    rng = np.random.default_rng(0)
    shapes = {
        "q": (2, 5, 4, 3),
        "k": (2, 7, 2, 3),
        "v": (2, 7, 2, 2),
        "mask": (4, 1, 7),
        "sinks": 4,
    }
    arrays = {name: rng.standard_normal(shape) for name, shape in shapes.items()}
    options = {"causal": True, "softcap": 1.5, "alibi": np.full(4, 0.1), "dropout": 0.3, "seed": 1}
    grad_out, grad_lse = rng.standard_normal((2, 5, 4, 2)), rng.standard_normal((2, 4, 5))

    def loss(**changed):
        out, lse = reference.attention(**arrays | changed, **options)
        return (out * grad_out).sum() + (lse * grad_lse).sum()

    expected = expected_gradients(grad_out, **arrays, grad_lse=grad_lse, **options)
    for name, x in arrays.items():
        step = 1e-6 * rng.standard_normal(x.shape)
        change = (loss(**{name: x + step}) - loss(**{name: x - step})) / 2
        assert change == pytest.approx((expected[name][0] * step).sum(), rel=1e-6)


@on_cpu
@pytest.mark.parametrize(
    "shape",
    [(), (1,), (230,), (150, 1), (150, 230), (4, 1, 230), (2, 1, 150, 230), (2, 4, 150, 230)],
    ids=str,
)
def test_a_mask_is_summed_over_the_axes_that_it_lacks(backend, shape):
    q, k, v, mask = normals(F32, (2, 150, 4, 8), *[(2, 230, 2, 8)] * 2, shape)
    options = {"softcap": 2.0, "window": (170, 3), "kv_starts": np.array([0, 21]), "with_lse": True}
    check_gradients(backend, q, k, v, mask=np.asarray(mask), **options)


@on_cpu
def test_a_prepared_mask_and_a_draft_mask(backend):
    q, k, v, mask = normals(F16, (1, 140, 2, 16), *[(1, 400, 1, 16)] * 2, (140, 400))
    mask[:, :200] = mask[128:] = -np.inf
    drafts = np.random.default_rng(0).random((1, 140, 140)) < 0.5
    check_gradients(backend, q, k, v, mask=foveal.prepare_mask(mask), draft_mask=drafts)


@on_cpu
@pytest.mark.parametrize(("head_dim", "v_dim"), [(576, 512), (25, 49)])
def test_head_sizes(backend, head_dim, v_dim):
    q, k, v = normals(BF16, (1, 140, 2, head_dim), (1, 200, 1, head_dim), (1, 200, 1, v_dim))
    check_gradients(backend, q, k, v, causal=True)


@on_cpu
def test_sequences_that_share_pages_add_their_gradients(backend):
    q, k, v = normals(F32, (3, 9, 2, 8), *[(5, 4, 1, 8)] * 2)
    table = np.array([[2, 0], [2, 1], [2, 0]])
    gradients = check_gradients(backend, q, k, v, page_table=table, shared_prefix=4)
    assert not gradients["k"][3:].any()


@on_cpu
def test_a_row_with_no_key_has_zero_gradients_whatever_reaches_it(backend):
    q, k, v, grad_out = normals(F32, *[(1, 8, 1, 8)] * 4)
    mask = np.zeros((8, 8), bool)
    mask[:4, :4] = True
    out, lse = backend.attention(q, k, v, mask=mask)
    grad_lse = np.zeros_like(lse)
    clean = backward(backend, grad_out, q, k, v, out, lse, mask=mask)
    grad_out, grad_lse[..., 4:] = grad_out.copy(), np.nan
    grad_out[:, 4:] = np.nan
    spoilt = backward(backend, grad_out, q, k, v, out, lse, mask=mask, grad_lse=grad_lse)
    for name, gradient in spoilt.items():
        assert gradient[:, :4].all() and not gradient[:, 4:].any()
        np.testing.assert_array_equal(gradient, clean[name])


@on_cpu
@pytest.mark.parametrize("dtype", [F32, BF16], ids=["f32", "bf16"])
@pytest.mark.parametrize("sinks", [None, np.zeros(2, F32)], ids=["plain", "sinks"])
def test_a_row_of_the_lowest_float_has_even_weights(backend, dtype, sinks):
    """Its LSE has no digits left for the count of keys."""
    q, k, v = normals(dtype, (1, 3, 2, 4), *[(1, 1000, 1, 4)] * 2)
    mask = np.zeros((3, 1000), dtype)
    mask[0] = -3.38e38
    check_gradients(backend, q, k, v, mask=mask, sinks=sinks)


def test_parts_of_the_keys_can_be_differentiated_against_the_merged_result():
    q, k, v, grad_out = normals(F32, *[(1, 30, 1, 8)] * 4)
    mask = np.full((1, 1), -200, F32)  # A large LSE is checked against the call's own keys.
    out, lse = foveal.attention(q, k, v, mask=mask, return_lse=True)
    whole = foveal.attention_backward(grad_out, q, k, v, out, lse, mask=mask)
    first, second = (
        foveal.attention_backward(grad_out, q, k[:, part], v[:, part], out, lse, mask=mask)
        for part in (slice(10), slice(10, None))
    )
    np.testing.assert_allclose(first["q"] + second["q"], whole["q"], atol=1e-4)
    np.testing.assert_allclose(np.concatenate([first["k"], second["k"]], 1), whole["k"], atol=1e-4)


@on_cpu
def test_tokens_of_no_sequence_get_zeros_and_leak_nothing(backend):
    q, k, v = normals(F32, *[(12, 2, 8)] * 3)
    for x in (q, k, v):
        x[:2] = x[9:] = np.nan
    bounds = np.array([2, 5, 5, 9])
    gradients = check_gradients(backend, q, k, v, cu_seqlens_q=bounds, cu_seqlens_k=bounds)
    assert not any(x[:2].any() or x[9:].any() for x in gradients.values())


@pytest.mark.parametrize(
    ("batch", "q_len", "kv_len", "heads"), [(0, 3, 3, 2), (2, 0, 3, 2), (2, 3, 0, 2), (2, 3, 3, 0)]
)
def test_empty_axes(batch, q_len, kv_len, heads):
    q, k = normals(F32, (batch, q_len, heads, 4), (batch, kv_len, heads, 4))
    options = {"mask": np.ones((1, 1), F32), "sinks": np.ones(heads, F32)}
    out, lse = foveal.attention(q, k, k, return_lse=True, **options)
    gradients = foveal.attention_backward(q, q, k, k, out, lse, **options)
    for name, x in ({"q": q, "k": k, "v": k} | options).items():
        assert gradients[name].shape == x.shape and not gradients[name].any()


def test_the_bits_depend_on_neither_the_threads_nor_the_batch():
    q, k, v, grad_out = normals(BF16, *[(3, 260, 2, 16)] * 4)
    arrays = (grad_out, q, k, v, *foveal.attention(q, k, v, causal=True, return_lse=True))
    first = foveal.attention_backward(*arrays, causal=True, compute_units=1)
    for run in range(100):
        rows = slice(None) if run % 2 else slice(run % 3, run % 3 + 1)
        schedule = ("auto", "split_k", "data_parallel", "stream_k", "auto")[run % 5]
        again = foveal.attention_backward(
            *(x[rows] for x in arrays), causal=True, schedule=schedule
        )
        for name, gradient in again.items():
            reference.assert_same_bits(gradient, first[name][rows])


def test_scratch_grows_no_faster_than_the_lengths():
    def peak(length):
        x, lse = np.ones((1, length, 1, 8), F32), np.ones((1, 1, length), F32)
        tracemalloc.start()
        foveal.attention_backward(
            x, x, x, x, x, lse, mask=lse, schedule="data_parallel", compute_units=1
        )
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    short, long = peak(1024), peak(4096)
    assert short < long < 4 * short


def test_the_result_names_what_has_a_gradient():
    x = normal(np.random.default_rng(0), (1, 3, 2, 4), BF16)
    arrays = (x, x, x, x, *foveal.attention(x, x, x, return_lse=True))
    mask, wide = np.zeros(3, F16), np.empty(x.shape, F32)
    gradients = foveal.attention_backward(*arrays, mask=mask, grad_k=wide, return_lse=True)
    assert [(n, g.dtype) for n, g in gradients.items()] == [
        ("q", BF16), ("k", F32), ("v", BF16), ("mask", F16)
    ]  # fmt: skip
    assert gradients["k"] is wide
    for options in ({"mask": mask, "mask_gradient": False}, {"mask": mask == 0}):
        assert list(foveal.attention_backward(*arrays, **options)) == ["q", "k", "v"]


_X = np.ones((1, 3, 2, 4), F32)


@pytest.mark.parametrize(
    ("error", "words", "changed"),
    [
        (ValueError, "grad_out is required", {"grad_out": None}),
        (ValueError, "lse is required", {"lse": None}),
        (ValueError, "grad_out has shape .* expected out's", {"grad_out": _X[:, :2]}),
        (TypeError, "grad_out has dtype int32", {"grad_out": _X.astype(np.int32)}),
        (ValueError, "out has shape", {"out": _X[:, :2]}),
        (TypeError, "lse has dtype float16", {"lse": np.ones((1, 2, 3), F16)}),
        (ValueError, "grad_lse has shape", {"grad_lse": np.ones((1, 3, 2), F32)}),
        (ValueError, "grad_k has shape", {"grad_k": _X[0].copy()}),
        (ValueError, "grad_k overlaps q", {"grad_k": _X}),
        (ValueError, "grad_sinks is given, but sinks is not", {"grad_sinks": np.ones(2, F32)}),
        (TypeError, "mask is bool", {"mask": np.ones(3, bool), "grad_mask": np.ones(3, F32)}),
        (ValueError, "mask_gradient=False", {"grad_mask": _X, "mask_gradient": False}),
        (ValueError, r"kv_lens\[0\] is 4", {"kv_lens": np.array([4])}),
        (ValueError, "key_indices has no", {"key_indices": np.zeros((1, 3, 1), np.int32)}),
        (ValueError, "backend is 'cuda'", {"backend": "cuda"}),
        (ValueError, "workspace has 8 bytes", {"workspace": np.ones(2, F32)}),
        (TypeError, "unexpected argument 'grad_alibi'", {"grad_alibi": _X}),
    ],
)
def test_bad_arguments_write_nothing(error, words, changed):
    grad_q = np.full_like(_X, 7)
    arguments = dict.fromkeys(("grad_out", "q", "k", "v", "out"), _X)
    arguments |= {"lse": np.ones((1, 2, 3), F32), "grad_q": grad_q}
    with pytest.raises(error, match=words):
        foveal.attention_backward(**arguments | changed)
    assert (grad_q == 7).all()
