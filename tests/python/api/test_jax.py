"""attention and matmul under JAX's transforms."""

import numpy as np
import pytest

import foveal
from support import reference
from support.arrays import BF16, F32, INT8, normals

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


def test_what_cannot_be_traced_raises_at_once(jax):
    x = np.ones((1, 4, 2, 8), F32)
    cases = {
        "softcap is -1": lambda x: foveal.attention(x, x, x, softcap=-1),
        "out is given": lambda x: foveal.attention(x, x, x, out=x),
        "only attention and matmul": lambda x: foveal.apply_rope(x, None, foveal.Rope([1])),
        "JVP": jax.grad(lambda x: foveal.attention(x, x, x).sum()),
    }
    for message, function in cases.items():
        with pytest.raises(ValueError, match=message):
            jax.make_jaxpr(function)(x)
