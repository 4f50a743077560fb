"""attention and matmul under JAX's transforms."""

import numpy as np
import pytest

import foveal
from support import reference
from support.arrays import BF16, F32, INT8, normals
from support.gradients import expected_gradients

pytestmark = pytest.mark.backends("cpu", "cuda")


@pytest.fixture
def jax(backend, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if not backend.is_cpu and jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA plug-in")
    with jax.default_device(jax.devices("cpu" if backend.is_cpu else "gpu")[0]):
        yield jax


def test_a_jitted_layer_matches_jaxs_own(jax):
    def layer(attention, matmul, x, w, lengths):
        q = matmul(x, w).reshape(2, 40, 4, 16)
        return 2 * attention(q, q[:, :, :2], -q[:, :, 2:], lengths)

    def ours(q, k, v, lengths):
        return foveal.attention(q, k, v, kv_lens=lengths, schedule="split_k", splits=2)

    def theirs(q, k, v, lengths):
        return jax.nn.dot_product_attention(q, k, v, key_value_seq_lengths=lengths)

    jitted = jax.jit(lambda *inputs: layer(ours, foveal.matmul, *inputs))
    for seed in range(2):
        x, w = normals(F32, (2, 40, 8), (8, 64), seed=seed)
        inputs = x, w / 3, np.array([40, 7 + seed], np.int32)
        with jax.default_matmul_precision("highest"):
            expected = layer(theirs, jax.numpy.matmul, *inputs)
        np.testing.assert_allclose(jitted(*inputs), expected, atol=1e-4)


def test_packed_tokens_quantised_keys_and_the_lse(jax):
    q, k = normals(BF16, (30, 2, 64), (50, 2, 64))
    k = (20 * k.astype(F32)).astype(INT8)
    options = {"cu_seqlens_q": np.array([2, 9, 20]), "cu_seqlens_k": np.array([0, 30, 50])}
    options |= {"k_scale": 0.05, "v_scale": 0.25, "causal": True, "q_offset": 3}
    results = jax.jit(lambda q: foveal.attention(q, k, k, return_lse=True, **options))(q)
    out, lse = reference.attention(q, k, k, **options)
    expected = np.nan_to_num(out), np.where(np.isnan(lse), -np.inf, lse)
    reference.assert_attention_close([*map(np.asarray, results)], expected, BF16)


def test_vmap_with_a_prepared_mask(jax):
    (each,) = normals(F32, (3, 1, 70, 2, 16))
    mask = np.tri(70, dtype=bool)
    prepared = foveal.prepare_mask(jax.numpy.asarray(mask))
    mapped = jax.vmap(lambda x: foveal.attention(x, x, x, mask=prepared))(each)
    for x, out in zip(each, np.asarray(mapped), strict=True):
        reference.assert_close(out, reference.attention(x, x, x, mask=mask)[0], F32)


@pytest.mark.backends("cpu")
def test_jitted_gradients_match_jaxs_own(jax):
    lengths = np.array([40, 7], np.int32)

    def ours(q, k, v, bias):
        return foveal.attention(q, k, v, mask=bias, causal="top_left", kv_lens=lengths)

    def theirs(q, k, v, bias):
        return jax.nn.dot_product_attention(
            q, k, v, bias, is_causal=True, key_value_seq_lengths=lengths
        )

    def gradients(attention):
        return jax.jit(jax.grad(lambda inputs: jax.numpy.sin(attention(*inputs)).sum()))

    inputs = normals(F32, (2, 40, 4, 16), *[(2, 40, 2, 16)] * 2, (1, 4, 40, 40))
    with jax.default_matmul_precision("highest"):
        expected = gradients(theirs)(inputs)
    for one, other in zip(gradients(ours)(inputs), expected, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-4)


@pytest.mark.backends("cpu")
def test_gradients_of_sinks_and_the_lse_with_a_traced_seed_under_vmap(jax):
    q, k, sinks = normals(F32, (1, 9, 2, 8), (1, 70, 1, 8), 2)
    options = {"mask": foveal.prepare_mask(jax.numpy.arange(70) % 3 > 0), "dropout": 0.5}

    def loss(q, sinks, seed):
        out, lse = foveal.attention(q, k, k, sinks=sinks, seed=seed, return_lse=True, **options)
        return out.sum() + lse.sum()

    each = jax.vmap(jax.grad(jax.checkpoint(loss), (0, 1)), (None, None, 0))(q, sinks, np.arange(2))
    pulls = {"grad_out": np.ones(q.shape), "grad_lse": np.ones((1, 2, 9))}
    for seed, (grad_q, grad_sinks) in enumerate(zip(*each, strict=True)):
        given = {"mask": np.arange(70) % 3 > 0, "dropout": 0.5, "seed": seed, "sinks": sinks}
        expected = expected_gradients(q=q, k=k, v=k, **pulls, **given)
        np.testing.assert_allclose(grad_q, expected["q"][0], atol=1e-5)
        np.testing.assert_allclose(grad_sinks, expected["sinks"][0], atol=1e-5)


def test_what_cannot_be_traced_raises_at_once(jax):
    x = np.ones((1, 4, 2, 8), F32)
    cases = {
        "softcap is -1": lambda x: foveal.attention(x, x, x, softcap=-1),
        "out is given": lambda x: foveal.attention(x, x, x, out=x),
        "only attention and matmul": lambda x: foveal.apply_rope(x, None, foveal.Rope([1])),
        "no gradient": jax.grad(lambda x: foveal.matmul(x, x.mT).sum()),
        "alibi has no": jax.grad(lambda x: foveal.attention(x, x, x, alibi=x[0, 0, :, 0]).sum()),
        "no second derivative": jax.hessian(lambda x: foveal.attention(x, x, x).sum()),
    }
    for message, function in cases.items():
        with pytest.raises(ValueError, match=message):
            jax.make_jaxpr(function)(x)


@pytest.mark.backends("cpu")
def test_packed_experts_are_an_argument(jax):
    codes = np.random.default_rng(0).integers(0, 16, (2, 32, 6))
    packed = foveal.pack_weights(codes, scales=np.ones((2, 1, 6), F32))
    (a,), offsets = normals(F32, (5, 32)), np.array([1, 2, 4], np.int32)
    run = jax.jit(lambda a, b, offsets: foveal.grouped_matmul(a, b, offsets, activation="swiglu"))
    expected = reference.grouped_matmul(a, codes - 8, offsets, activation="swiglu")
    reference.assert_close(np.asarray(run(a, packed, offsets)), np.nan_to_num(expected), F32)
