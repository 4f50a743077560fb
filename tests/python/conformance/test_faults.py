"""A bad index is never dropped in silence, and never reaches out of bounds."""

import contextlib

import numpy as np
import pytest

import foveal
from support import reference
from support.arrays import BF16, F32, normals
from support.checks import check_attention
from support.memory import Mirror

PHASES = pytest.mark.parametrize("q_len", [70, 1], ids=["prefill", "decode"])


@pytest.fixture(autouse=True)
def unchecked(monkeypatch):
    monkeypatch.delenv("FOVEAL_CHECK", raising=False)


def attend(backend, raising, q, k, v, **options):
    """The result, even of a call that raises. These arrays have no stream, so the call waits."""
    mirror, out = Mirror(backend.memory), np.zeros_like(q)
    arguments = {name: mirror.put(x) for name, x in {"out": out, **options}.items()}
    arguments["workspace"] = mirror.put(workspace := np.zeros(24 << 20, np.uint8))
    with raising:
        foveal.attention(*map(mirror.put, (q, k, v)), backend=backend.name, **arguments)
    mirror.fetch(out, workspace)
    foveal.check_faults(backend.device)  # A fault is raised once.
    return out


def check_fault(backend, monkeypatch, name, *arrays, **options):
    """Returns what a GPU writes. The host's check comes before anything is written."""
    out = attend(backend, pytest.raises(ValueError, match=name), *arrays, **options)
    monkeypatch.setenv("FOVEAL_CHECK", "1")
    assert not attend(backend, pytest.raises(ValueError, match=name), *arrays, **options).any()
    monkeypatch.delenv("FOVEAL_CHECK")
    return out


@PHASES
def test_a_length_past_the_page_table(backend, monkeypatch, q_len):
    arrays = normals(BF16, (1, q_len, 2, 64), *[(4, 16, 2, 64)] * 2)
    table = np.array([[3, 1]], np.int32)
    too_long, fitting = np.array([33], np.int32), np.array([17], np.int32)
    check_fault(backend, monkeypatch, "kv_lens", *arrays, page_table=table, kv_lens=too_long)
    check_attention(backend, *arrays, page_table=table, kv_lens=fitting)


@PHASES
@pytest.mark.parametrize("entry", [2, -1, 2**32])
@pytest.mark.parametrize("name", ["beam_table", "page_table"])
def test_a_bad_table_entry(backend, monkeypatch, name, entry, q_len):
    arrays = normals(BF16, (2, q_len, 2, 64), *[(2, 16, 2, 64)] * 2)
    table = np.random.default_rng(0).integers(0, 2, (2, 16))
    table[1, 9] = entry
    out = check_fault(backend, monkeypatch, name, *arrays, **{name: table})
    if not backend.is_cpu:
        reference.assert_close(out, reference.attention(*arrays, **{name: table})[0], BF16)


@pytest.mark.backends("hopper")
@pytest.mark.parametrize("name", ["beam_table", "page_table"])
def test_a_bad_table_entry_under_a_copied_cache(backend, monkeypatch, name):
    pool = (2, 300) if name == "beam_table" else (600, 1)
    arrays = normals(BF16, (2, 300, 4, 64), *[(*pool, 2, 64)] * 2)
    table = np.random.default_rng(0).integers(0, pool[0], (2, 300))
    table[1, [9, 130, 299]] = -1
    options = {name: table, "compute_units": 1}
    assert "copied" in backend.explain(*arrays, **options).candidates[0].variant
    out = check_fault(backend, monkeypatch, name, *arrays, **options)
    reference.assert_close(out, reference.attention(*arrays, **{name: table})[0], BF16)


@PHASES
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("cu_seqlens_q", lambda n: {"cu_seqlens_q": np.array([0, 2 * n, n, 3 * n])}),
        ("cu_seqlens_k", lambda n: {"cu_seqlens_k": np.array([0, 50, 100, 201])}),
        (
            "max_seqlen_q",
            lambda n: {"cu_seqlens_q": np.array([0, 0, 2 * n, 3 * n]), "max_seqlen_q": n},
        ),
        ("max_seqlen_k", lambda n: {"max_seqlen_k": 99}),
        ("kv_lens", lambda n: {"kv_lens": np.array([50, -1, 100])}),
        ("kv_starts", lambda n: {"kv_starts": np.array([0, 51, 0])}),
        ("q_offset", lambda n: {"q_offset": np.array([0, 0, 2**40])}),
    ],
)
def test_a_bad_length(backend, monkeypatch, name, change, q_len):
    arrays = normals(BF16, (3 * q_len, 2, 64), *[(200, 2, 64)] * 2)
    good = {"cu_seqlens_q": np.arange(4) * q_len, "cu_seqlens_k": np.array([0, 50, 100, 200])}
    check_fault(backend, monkeypatch, name, *arrays, **good | change(q_len))


@PHASES
@pytest.mark.parametrize("page_size", [1, 16])
def test_pages_that_have_left_the_window_may_be_freed(backend, page_size, q_len):
    q, k, v = normals(BF16, (1, q_len, 2, 64), *[(320 // page_size, page_size, 2, 64)] * 2)
    table = np.arange(320 // page_size)[None]
    options = {"causal": True, "window": (40, 0)}
    expected = reference.attention(q, k, v, page_table=table, **options)
    table[0, : (320 - q_len - 40) // page_size] = -1
    k[0] = v[0] = np.nan
    actual = backend.attention(q, k, v, page_table=table, **options)
    reference.assert_attention_close(actual, expected, BF16)


def test_a_table_into_an_empty_pool(backend, monkeypatch):
    arrays = normals(BF16, (2, 300, 4, 64), *[(0, 16, 2, 64)] * 2)
    table = np.zeros((2, 20), np.int32)
    check_fault(backend, monkeypatch, "page_table", *arrays, page_table=table)
    check_fault(
        backend,
        monkeypatch,
        "page_table|kv_lens",
        *arrays,
        page_table=table,
        kv_lens=np.array([0, 5]),
    )
    check_attention(backend, *arrays, page_table=table, kv_lens=np.array([0, 0]))


@pytest.mark.backends("hopper", "cuda", "sycl", "hip")
@PHASES
def test_wild_lengths_stay_in_bounds(backend, q_len):
    q, k, v = normals(BF16, (3 * q_len, 2, 64), *[(500, 2, 64)] * 2)
    rng = np.random.default_rng(0)
    wild = [-(2**40), -1, 0, 1, 50, 199, 501, 2**31, 2**40]
    for _ in range(8):
        sizes = {"cu_seqlens_q": 4, "cu_seqlens_k": 4, "kv_lens": 3, "kv_starts": 3, "q_offset": 3}
        indices = {name: rng.choice(wild, size) for name, size in sizes.items()}
        out = attend(backend, contextlib.suppress(ValueError), q, k, v, causal=True, **indices)
        assert np.isfinite(out.astype(F32)).all()


@pytest.mark.backends("cuda")
def test_a_later_call_raises_a_replayed_graphs_fault(gpu_torch):
    torch = gpu_torch
    q = torch.ones(2, 1, 2, 64, dtype=torch.bfloat16, device="cuda")
    pool = torch.ones(4, 16, 2, 64, dtype=torch.bfloat16, device="cuda")
    table = torch.zeros(2, 3, dtype=torch.int32, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        foveal.attention(q, pool, pool, page_table=table)
    for later in (lambda: foveal.attention(q, q, q), lambda: foveal.check_faults("cuda")):
        table[1, 2] = 4
        graph.replay()
        torch.cuda.synchronize()
        with pytest.raises(ValueError, match="page_table for sequence 1"):
            later()
        table.zero_()
        graph.replay()
        torch.cuda.synchronize()
        later()


@pytest.mark.backends("cuda")
def test_flash_attn_with_no_room_for_the_new_key(gpu_torch):
    from foveal.integrations.flash_attn import flash_attn_with_kvcache

    torch = gpu_torch
    q = torch.ones(2, 1, 2, 64, dtype=torch.bfloat16, device="cuda")
    caches = torch.ones(2, 2, 16, 2, 64, dtype=torch.bfloat16, device="cuda")
    lengths = torch.tensor([16, 3], dtype=torch.int32, device="cuda")
    faults = []
    for step in (
        lambda: flash_attn_with_kvcache(q, *caches, q, q, cache_seqlens=lengths),
        lambda: foveal.check_faults("cuda"),
    ):
        try:
            step()
        except ValueError as error:
            faults.append(str(error))
        torch.cuda.synchronize()
    assert faults
    assert all("kv_lens" in fault or "slots" in fault for fault in faults)
