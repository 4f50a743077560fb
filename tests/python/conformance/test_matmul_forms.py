"""Scales, 8-bit and 4-bit weights, activations and groups, against float64."""

import pickle

import numpy as np
import pytest

import foveal
from support import reference
from support.arrays import BF16, DTYPES, F16, F32, FP8, INT8, STORAGES, normal, pick, stored
from support.backends import unwritten
from support.checks import SCHEDULES
from support.memory import Mirror

pytestmark = pytest.mark.backends("cpu", "cuda")

FORMS = ("float", "int8", "fp8", "int4", "int8 both", "fp8 both")
ACTIVATIONS = (None, "relu", "gelu", "gelu_tanh", "silu", "swiglu", "swiglu")


def plans_for(backend):
    tiles = ((5, 27), (19, 41)) if backend.is_cpu else (None, None)
    return (
        {},
        *SCHEDULES,
        {"schedule": "stream_k", "deterministic": False, "compute_units": 7},
        {"schedule": "stream_k", "tile": tiles[0], "compute_units": 5},
        {"schedule": "split_k", "splits": 2, "tile": tiles[1]},
    )


def values(rng, shape, dtype):
    if dtype == INT8:
        return rng.integers(-128, 128, shape, INT8)
    return normal(rng, shape, dtype)


def draw_scale(rng, operand, never_whole):
    """Absent, with no axes, or with each axis whole, shared or in blocks."""
    size = 1 / 64 if operand.dtype == INT8 else 1.0
    kind = rng.integers(8)
    if kind < 2:
        return None if kind == 0 and size == 1 else np.array(0.75 * size, F32)
    shape = [pick(rng, (1, whole)) for whole in operand.shape[:-2]]
    shape += [pick(rng, (1, whole, *[-(-whole // 128)] * 2)) for whole in operand.shape[-2:]]
    if never_whole is not None:
        shape[never_whole] = min(shape[never_whole], -(-operand.shape[never_whole] // 128))
    scale = (size * rng.uniform(0.5, 2, shape)).astype(pick(rng, (F32, F32, BF16, F16)))
    return stored(rng, scale, pick(rng, STORAGES))


def draw_nibbles(rng, shape, on_cpu, group=None):
    """The packed weights, and their true values."""
    *batch, k, n = shape
    group = group or pick(rng, (32, 64, 128, max(k, 1)))
    groups = (*batch, -(-k // group), n)
    codes = rng.integers(0, 16, shape, pick(rng, (np.uint8, np.int8, np.int16, np.int32, np.int64)))
    scales = rng.uniform(0.1, 0.4, groups).astype(pick(rng, (F32, BF16, F16)))
    zeros = pick(rng, (None, rng.integers(0, 17, groups), rng.uniform(6, 9, groups).astype(F16)))
    if not on_cpu and zeros is not None:
        zeros = zeros.astype(np.int32)
    given = [None if x is None else stored(rng, x, pick(rng, STORAGES)) for x in (scales, zeros)]
    codes_given = codes.mT.copy().mT if rng.integers(2) else codes
    packed = foveal.pack_weights(codes_given, scales=given[0], zeros=given[1])
    assert packed.shape == shape
    rows = np.arange(k) // group
    offset = 8.0 if zeros is None else zeros.astype(np.float64)[..., rows, :]
    return packed, (codes - offset) * scales.astype(np.float64)[..., rows, :]


def draw_call(rng, form, a_shape, b_shape, on_cpu):
    """The arguments, and those of the reference. On a GPU they keep within its kernel's limits."""
    floats = pick(rng, (BF16, BF16, F16, F32 if on_cpu else F16))
    b_dtype = DTYPES.get(form.split()[0], floats)
    a = values(rng, a_shape, b_dtype if "both" in form else floats)
    call = {"a": stored(rng, a, pick(rng, ("contiguous", "padded", *STORAGES)))}
    if a.itemsize == 1 or rng.integers(3) == 0:
        call["a_scale"] = draw_scale(rng, a, None if on_cpu else -1)
    if form != "int4":
        b = values(rng, b_shape, b_dtype)
        by_columns = b.mT.copy().mT if b.ndim > 1 else b
        call["b"] = pick(rng, (b, by_columns, by_columns, stored(rng, b, pick(rng, STORAGES))))
        call["b_scale"] = draw_scale(rng, b, None if on_cpu else -min(b.ndim, 2))
    call["alpha"] = pick(rng, (1, -2)) * max(a_shape[-1], 1) ** -0.5
    if form != "int4":
        return call, dict(call)
    packed, true = draw_nibbles(rng, b_shape, on_cpu)
    return call | {"b": packed}, call | {"b": true}


def draw_sizes(rng, form, activation, on_cpu):
    n = pick(rng, (1, 7, 16, 37, 135, 270))
    if activation == "swiglu":
        n = 2 * (n + -n % 16 if form == "int4" and not on_cpu else n)
    depths = (32, 96, 160, 384, 2208) if form == "int4" else (1, 33, 128, 300, 515, 2301)
    return n, pick(rng, depths)


def result_for(rng, a, shape):
    own = pick(rng, (BF16, F16)) if a.itemsize == 1 else a.dtype
    return unwritten(shape, pick(rng, (own, own, F32)))


def check_sweep(backend, seed):
    rng, form, activation = np.random.default_rng(seed), FORMS[seed % 6], ACTIVATIONS[seed % 7]
    m, (n, k) = (
        pick(rng, (1, 2, 3, 4, 7, 12, 13, 50, 131, 197)),
        draw_sizes(rng, form, activation, backend.is_cpu),
    )
    a_batch, b_batch = pick(rng, (((), ()), ((), ()), ((2,), ()), ((2,), (2,)), ((2, 1), (3,))))
    call, meaning = draw_call(rng, form, (*a_batch, m, k), (*b_batch, k, n), backend.is_cpu)
    terms = {"activation": activation}
    if rng.integers(2):
        terms["bias"] = normal(rng, n, BF16)
    if rng.integers(3) == 0:
        terms |= {"c": normal(rng, (m, n), F16), "beta": 0.5}
    expected = reference.matmul(**meaning, **terms)
    out = result_for(rng, call["a"], expected.shape)
    for plan in plans_for(backend):
        out[...] = np.nan
        backend.matmul(**call, **terms, **plan, out=out)
        reference.assert_close(out, expected, out.dtype, backend.describe_last_plan())


def check_groups(backend, seed):
    rng, form, activation = np.random.default_rng(seed), FORMS[seed % 6], ACTIVATIONS[seed % 7]
    sizes = rng.choice((0, 0, 1, 3, 13, 70), pick(rng, (1, 2, 5, 9)))
    offsets = np.cumsum([pick(rng, (0, 0, 3)), *sizes]).astype(pick(rng, (np.int32, np.int64)))
    m, (n, k) = (
        offsets[-1] + pick(rng, (0, 0, 2)),
        draw_sizes(rng, form, activation, backend.is_cpu),
    )
    call, meaning = draw_call(rng, form, (m, k), (len(sizes), k, n), backend.is_cpu)
    terms = {"offsets": stored(rng, offsets, pick(rng, STORAGES)), "activation": activation}
    if rng.integers(2):
        terms["bias"] = normal(rng, (len(sizes), n), F32)
    expected = reference.grouped_matmul(**meaning, **terms)
    out = result_for(rng, call["a"], expected.shape)
    for plan in plans_for(backend):
        out[...] = np.nan
        backend.grouped_matmul(**call, **terms, **plan, out=out)
        reference.assert_close(out, expected, out.dtype, backend.describe_last_plan())
    allocated = foveal.grouped_matmul(**call, **terms, out_dtype=out.dtype)
    reference.assert_close(allocated, np.nan_to_num(expected), out.dtype)


@pytest.mark.parametrize("check", [check_sweep, check_groups])
@pytest.mark.parametrize("first", [0, 21])
def test_sweep(backend, check, first):
    for seed in range(first, first + 21):
        check(backend, seed)


@pytest.mark.full
@pytest.mark.backends("cpu")
@pytest.mark.parametrize("check", [check_sweep, check_groups])
@pytest.mark.parametrize("first", range(42, 882, 42))
def test_long_sweep(backend, check, first):
    for seed in range(first, first + 42):
        check(backend, seed)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("a", "b"), [((288,), (288, 9)), ((3, 288), (288,)), ((3, 0), (0, 9)), ((0, 32), (32, 9))]
)
def test_vectors_and_empty_axes(backend, form, a, b):
    for seed in range(0 if form == "int4" and len(b) == 1 else 6):
        call, meaning = draw_call(np.random.default_rng(seed), form, a, b, backend.is_cpu)
        actual = backend.matmul(**call)
        assert foveal.matmul(**call).dtype == actual.dtype
        reference.assert_close(actual, reference.matmul(**meaning), actual.dtype)


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("activation", ["relu", "gelu", "gelu_tanh", "silu"])
def test_an_activation_is_accurate_in_its_tails(backend, activation):
    x = np.array([[*np.linspace(-8, 8, 999), 1e-20, -1e-20, 1e30, -1e30, np.inf, np.nan]], F32)
    one = np.ones((1, 1), F32)
    expected = reference.matmul(one, x, activation=activation)
    actual = backend.matmul(one, x, activation=activation)
    np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=1e-30)


@pytest.mark.parametrize("dtype", [FP8, INT8])
@pytest.mark.parametrize("rows", [1, 4, 20])
@pytest.mark.parametrize("order", "CF")
def test_every_8_bit_value_is_read_exactly(backend, dtype, rows, order):
    w = np.zeros((128, 256), dtype, order)
    w[5] = np.arange(256, dtype=np.uint8).view(dtype)
    actual = backend.matmul(np.ones((rows, 128), BF16), w)
    np.testing.assert_array_equal(actual.astype(F32), np.tile(w[5].astype(F32), (rows, 1)))


@pytest.mark.parametrize("rows", [3, 20])
def test_int8_products_are_exact_at_their_extremes(backend, rows):
    a, w = np.full((rows, 1024), -128, INT8), np.full((9, 1024), -128, INT8)
    assert (backend.matmul(a, w.T, out_dtype=F32) == 2**24).all()


@pytest.mark.parametrize("dtype", [BF16, F16])
@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("large", [1, 30, 64, 90])
def test_large_activations_do_not_drown_small_ones(backend, dtype, bits, large):
    """The large ones meet weights of zero, so only the small ones make the result."""
    rng = np.random.default_rng(0)
    a, w = normal(rng, (4, 128), dtype), rng.integers(-8, 8, (48, 128), INT8).T
    a[:, :large], w[:large] = 1024, 0
    b = w if bits == 8 else foveal.pack_weights(w + 8, scales=np.ones((1, 48), F32))
    actual = backend.matmul(a, b, out=unwritten((4, 48), dtype))
    reference.assert_close(actual, reference.matmul(a, w), dtype)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e-36, 1e30])
def test_an_extreme_row_stays_in_its_own_result(bits, value):
    rng = np.random.default_rng(0)
    a, w = normal(rng, (4, 256), BF16), rng.integers(-8, 8, (20, 256), INT8).T
    a[1] = value * a[1].astype(F32) if np.isfinite(value) else [value, *a[1, 1:]]
    b = w if bits == 8 else foveal.pack_weights(w + 8, scales=np.ones((2, 20), F32))
    for row, wanted in zip(foveal.matmul(a, b), reference.matmul(a, w), strict=True):
        if np.isfinite(wanted).all():
            reference.assert_close(row, wanted, BF16)
        else:
            assert not np.isfinite(row.astype(F32)).any()


@pytest.mark.parametrize("rows", [8, 16, 32, 64])
@pytest.mark.parametrize("form", ["float by rows", "float", "fp8 both", "int4"])
def test_each_tile_over_weights_as_models_store_them(backend, form, rows):
    rng = np.random.default_rng(0)
    a, w = normal(rng, (70, 640), BF16), normal(rng, (3, 160, 640), BF16)
    call = meaning = {"a": a, "b": w.mT.copy() if "rows" in form else w.mT}
    if form == "int4":
        packed, true = draw_nibbles(rng, w.mT.shape, on_cpu=False, group=128)
        call, meaning = call | {"b": packed}, call | {"b": true}
    elif form == "fp8 both":
        scales = {"a_scale": normal(rng, (70, 5)), "b_scale": normal(rng, (3, 5, 2))}
        call = meaning = {"a": a.astype(FP8), "b": w.astype(FP8).mT, **scales}
    terms = {"offsets": np.array([0, 3, 3, 70]), "activation": "swiglu", "alpha": 0.04}
    out = unwritten((70, 80), BF16)
    backend.grouped_matmul(**call, **terms, tile=(rows, 64), out=out)
    reference.assert_close(out, reference.grouped_matmul(**meaning, **terms), BF16)


@pytest.mark.backends("cuda")
def test_a_gpu_reports_bad_offsets(backend, monkeypatch):
    monkeypatch.delenv("FOVEAL_CHECK", raising=False)
    a, b = np.ones((9, 64), BF16), np.ones((2, 64, 8), BF16)
    for offsets, entry in (([0, 7, 3], 2), ([-1, 2, 9], 0), ([0, 5, 2**40], 2)):
        mirror, out = Mirror(backend.memory), unwritten((9, 8), BF16)
        with pytest.raises(ValueError, match=f"offsets at entry {entry}"):
            arrays = map(mirror.put, (a, b, np.array(offsets)))
            foveal.grouped_matmul(*arrays, out=mirror.put(out), schedule="data_parallel")
        mirror.fetch(out)


@pytest.mark.backends("cuda")
def test_a_gpu_clears_the_rows_of_no_group(gpu_torch):
    torch = gpu_torch
    a, b = (torch.ones(shape, device="cuda").half() for shape in ((9, 64), (2, 64, 8)))
    torch.full((9, 8), torch.nan, device="cuda").half()  # The result will get its memory.
    out = foveal.grouped_matmul(a, b, torch.tensor([2, 4, 7], device="cuda"))
    assert out[:, 0].tolist() == [0, 0, 64, 64, 64, 64, 64, 0, 0]


def test_a_plan_runs_with_new_offsets():
    rng = np.random.default_rng(0)
    a, b, offsets = normal(rng, (60, 40)), normal(rng, (4, 40, 24)), np.zeros(5, np.int32)
    plan = foveal.plan_grouped_matmul(a, b, offsets)
    for offsets[:] in ([0, 15, 30, 45, 60], [0, 0, 0, 60, 60], [9, 9, 9, 9, 9], [0, 1, 2, 3, 60]):
        expected = np.nan_to_num(reference.grouped_matmul(a, b, offsets))
        reference.assert_close(plan(a, b, offsets), expected, F32)
    assert not foveal.grouped_matmul(a, b[:0], offsets[:1]).any()


def test_version_1_of_the_packed_layout():
    codes = np.zeros((64, 17), np.uint8)
    codes[[32 + 2, 32 + 3, 32 + 10, 32 + 27], 16] = 1, 2, 3, 9
    scales = np.ones((1, 17), F32)
    packed = pickle.loads(pickle.dumps(foveal.pack_weights(codes, scales=scales)))
    words = np.zeros((2, 2, 64), np.uint32)
    words[1, 1, 16] = 0x90020031
    assert packed.version == 1
    np.testing.assert_array_equal(packed.codes.view(np.uint32), words)
    by_hand = foveal.PackedWeights(words.view(np.int32), scales, None, 1)
    np.testing.assert_array_equal(foveal.matmul(np.eye(64, dtype=F32), by_hand), codes - 8.0)


def test_a_scale_may_be_a_number():
    assert foveal.matmul(np.ones(4, INT8), np.ones(4, INT8), a_scale=0.5, b_scale=3) == 6


def test_packing_copies_its_scales():
    scales = np.ones((1, 3), F32)
    packed = foveal.pack_weights(np.full((32, 3), 9), scales=scales)
    scales[...] = 0
    assert (foveal.matmul(np.ones(32, F32), packed) == 32).all()
