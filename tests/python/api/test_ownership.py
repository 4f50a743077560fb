"""A result holds no leftover memory, and what work uses stays as it is until that work is done."""

import gc
import weakref

import numpy as np
import pytest

import foveal
from support import reference
from support.arrays import F16, F32, INT8, normals

ZEROS = np.zeros((1, 128, 1, 8), F32)
RAMP = ZEROS + np.arange(128, dtype=F32)[:, None, None]


def mean_key(mask):
    return np.unique(foveal.attention(ZEROS, ZEROS, RAMP, mask=mask).round(3)).tolist()


@pytest.fixture(params=["numpy", "torch"])
def space(request):
    return pytest.importorskip(request.param)


@pytest.mark.parametrize("additive", [False, True])
def test_a_prepared_mask_has_its_own_copy(space, additive):
    mask = space.zeros((128, 128), dtype=space.float32)
    mask, hidden = (mask, -np.inf) if additive else (mask == 0, False)
    mask[:, 127] = hidden
    prepared = foveal.prepare_mask(mask)
    mask[:, 32:] = hidden
    assert mean_key(prepared) == [63]
    again = foveal.prepare_mask(mask, blocks=prepared.blocks)
    assert mean_key(prepared) == mean_key(again) == [15.5]
    assert again.mask is prepared.mask and again.blocks is prepared.blocks
    with pytest.raises(ValueError, match=r"belongs to a mask of .*128, 128"):
        foveal.prepare_mask(mask[:127], blocks=prepared.blocks)
    assert mean_key(prepared) == [15.5]


def test_the_copy_in_a_prepared_mask_cannot_change_unnoticed(space):
    prepared = foveal.prepare_mask(space.ones((128, 128)) > 0)
    with pytest.raises(ValueError, match=r"read-only|changed since it was prepared"):
        prepared.mask[:, 64:] = False
        mean_key(prepared)


def test_a_broadcast_mask_is_copied_once_and_freed_with_its_blocks(space):
    prepared = foveal.prepare_mask(space.broadcast_to(space.ones(128) > 0, (2**20, 2**10, 1, 128)))
    assert tuple(prepared.blocks.shape) == (1, 1, 1, 2)
    copy = weakref.ref(prepared.mask)
    del prepared
    gc.collect()
    assert copy() is None


@pytest.mark.backends("cpu", "hopper", "cuda")
@pytest.mark.parametrize("planned", [False, True])
@pytest.mark.parametrize("bounds", [[0, 4], [3, 3, 203], [7, 8, 9], [5, 5], [0]], ids=str)
def test_tokens_that_no_sequence_owns_get_zeros(torch, backend, bounds, planned):
    (x,) = normals(F16, (4096, 2, 64))
    q, cu = torch.from_numpy(x).to(backend.device), torch.tensor(bounds, device=backend.device)
    arrays = {"cu_seqlens_q": cu, "cu_seqlens_k": cu}
    options = {"return_lse": True, "max_seqlen_q": int(max(np.diff(bounds), default=0))}
    call = foveal.plan_attention(q, q, q, **arrays, **options, backend=backend.name)
    if not planned:

        def call(*inputs, **given):
            return foveal.attention(*inputs, **given, **options, backend=backend.name)

    out, lse = reference.attention(x, x, x, cu_seqlens_q=bounds, cu_seqlens_k=bounds)
    expected = np.nan_to_num(out), np.where(np.isnan(lse), -np.inf, lse)
    for _ in range(3):
        results = call(q, q, q, **arrays)
        reference.assert_attention_close([y.cpu().numpy() for y in results], expected, F16)
        for result in results:
            result.fill_(7)  # For the next call to find.
        del result, results
    given, _ = call(q, q, q, **arrays, out=torch.full_like(q, 7))
    assert (given[: bounds[0]] == 7).all() and (given[bounds[-1] :] == 7).all()


@pytest.mark.parametrize("missing", ["k_scale", "v_scale"])
def test_floats_go_into_an_int8_cache_only_with_a_scale(missing):
    new, caches = np.full((1, 4, 2, 8), 0.3, F32), np.ones((2, 1, 4, 2, 8), INT8)
    scales = {"k_scale": 0.01, "v_scale": 0.01, missing: None}
    with pytest.raises(ValueError, match=f"whole numbers; expected {missing}"):
        foveal.append(new, new, *caches, np.arange(4)[None], **scales)
    assert (caches == 1).all()


@pytest.fixture
def cupy(backend):
    return pytest.importorskip("cupy")


def small_and_large_arrays(cupy, largest):
    """They take up whatever CuPy's pool has free."""
    sizes = [2**power for power in range(largest.bit_length(), 8, -1) for _ in range(3)]
    return [cupy.full(size, 77, np.int8) for size in (largest, *sizes, *[512] * 64)]


@pytest.mark.backends("hopper", "cuda")
@pytest.mark.parametrize("quantised", [False, True])
def test_a_graph_of_cupy_arrays_owns_its_scratch_and_its_scales(cupy, backend, quantised):
    q, k = normals(F16, (1, 1, 8, 64), (1, 65536, 1, 64))
    options = {"schedule": "split_k", "splits": 16, "backend": backend.name}
    if quantised:
        k, options = (20 * k).astype(INT8), options | {"k_scale": 0.05, "v_scale": 0.25}
    with cupy.cuda.Stream(non_blocking=True) as stream:
        q, k = cupy.asarray(q), cupy.asarray(k)
        scratch = foveal.plan_attention(q, k, k, **options).workspace_bytes
        expected, out = foveal.attention(q, k, k, **options), cupy.zeros_like(q)
        stream.begin_capture()
        try:
            foveal.attention(q, k, k, out=out, **options)
        finally:
            graph = stream.end_capture()
        new = small_and_large_arrays(cupy, scratch)
        for _ in range(2):
            graph.launch(stream)
        stream.synchronize()
        assert scratch > 0 and all((array.get() == 77).all() for array in new)
        reference.assert_same_bits(out.get(), expected.get())


@pytest.mark.backends("cuda")
@pytest.mark.parametrize("then", ["deleted", "overwritten"])
def test_cupy_keys_outlast_a_call_on_a_stream_of_torchs(torch, cupy, backend, then):
    q, k = normals(F16, (1, 64, 2, 64), (1, 512, 2, 64))
    expected, _ = reference.attention(q, k, k)
    q, side = torch.from_numpy(q).cuda(), torch.cuda.Stream()
    for _ in range(3):
        keys = cupy.asarray(k)
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(50_000_000)
            out = foveal.attention(q, keys, keys)
        if then == "deleted":
            del keys
            keys = cupy.empty(k.shape, F16)
        keys.fill(0)
        torch.cuda.synchronize()
        reference.assert_close(out.cpu().numpy(), expected, F16)


@pytest.mark.backends("cuda")
def test_a_graph_prepares_a_changed_mask_again(torch, backend):
    q, mask = torch.zeros(1, 128, 1, 64).cuda(), torch.ones(128, 128, dtype=torch.bool).cuda()
    v = q + torch.arange(128).cuda()[:, None, None]
    prepared, graph = foveal.prepare_mask(mask), torch.cuda.CUDAGraph()
    # The kernel is compiled within the capture, which other tests' CuPy and JAX must not spoil.
    gc.collect()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        foveal.prepare_mask(mask, blocks=prepared.blocks)
        out = foveal.attention(q, q, v, mask=prepared)
    mask[:, 32:] = False
    graph.replay()
    torch.testing.assert_close(out, torch.full_like(out, 15.5))
