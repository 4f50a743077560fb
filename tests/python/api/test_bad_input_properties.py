"""Damaged calls get a clear error or a right result, and write nothing but their results."""

import re

import numpy as np
import pytest

import foveal
from support import reference
from support.arrays import DTYPES, F32, INT8, STORAGES, describe, normals, pick, stored
from support.cases import draw_call, variants
from support.memory import HostMemory, Mirror

ROUNDS = 25
ODD_VALUES = (-1, 0, 3, 2**31, 2**63, 0.5, float("nan"), "x", (1,), (2, -2), (3, None), [], b"ab")
OPTIONS = ("layout", "causal", "window", "q_offset", "softcap", "mask", "kv_lens")
SIZES_AND_PLANS = ("max_seqlen_q", "max_seqlen_k", "schedule", "splits", "tile", "compute_units")


def damaged_array(rng, array):
    axis = int(rng.integers(max(array.ndim, 1)))
    kind = pick(rng, ("cut", "grow", "drop", "add", "swap", "dtype", "value", "value"))
    if kind == "add" or array.ndim == 0:
        return array[None]
    if kind == "cut":
        return array[(slice(None),) * axis + (slice(pick(rng, (0, 1, -1))),)]
    if kind == "grow":
        return np.concatenate([array, array], axis)
    if kind == "drop" and array.shape[axis]:
        return np.asarray(array.take(0, axis))
    if kind == "swap":
        return array.swapaxes(axis, -1)
    if kind == "dtype":
        return np.zeros(array.shape, pick(rng, (*DTYPES.values(), float, np.int16, np.uint8)))
    if array.dtype not in (np.int32, np.int64) or array.size == 0:
        return array
    changed = array.copy()
    changed.flat[rng.integers(array.size)] = pick(rng, (-1, 0, 1, 2, 40, 10**6, -(2**31)))
    return changed


def damaged(rng, call, options):
    arrays = [name for name, value in call.items() if isinstance(value, np.ndarray)]
    if rng.random() < 0.3:
        return {**call, pick(rng, options): pick(rng, ODD_VALUES)}
    name = pick(rng, arrays)
    return {**call, name: damaged_array(rng, call[name])}


def outcome(backend, operation, call):
    """The result, or None after an error that says which operation refused."""
    try:
        return getattr(backend, operation)(**call)
    except (TypeError, ValueError) as error:
        assert str(error).startswith(f"{operation}: "), describe(call)
        return None


def meaning(call):
    return {name: value for name, value in call.items() if name not in ("out", *SIZES_AND_PLANS)}


@pytest.mark.backends("cpu")
@pytest.mark.parametrize(
    "variant", [v for v in variants(range(50)) if v.phase == "decode"], ids=str
)
def test_attention(backend, variant):
    rng, good = np.random.default_rng(variant.seed), draw_call(variant, 0)
    for name in {"k", "v", "k_scale", "v_scale"} & good.keys():  # Any slot may come to be read.
        good[name] = np.asarray(np.nan_to_num(good[name].astype(F32)), good[name].dtype)
    refused = 0
    for _ in range(ROUNDS):
        call = damaged(rng, good, OPTIONS + SIZES_AND_PLANS)
        if (actual := outcome(backend, "attention", call)) is None:
            refused += 1
            continue
        expected = reference.attention(**meaning(call))
        owned = ~np.isnan(expected[0])  # A changed cu_seqlens_q may leave tokens out.
        reference.assert_close(
            actual[0][owned], expected[0][owned], call["q"].dtype, describe(call)
        )
    assert refused > ROUNDS // 4


@pytest.mark.backends("cpu")
@pytest.mark.parametrize("seed", range(8))
def test_matmul(backend, seed):
    rng = np.random.default_rng(seed)
    arrays = normals(F32, (2, 1, 5, 9), (3, 9, 7), (5, 7), (7,), (2, 3, 5, 7), seed=seed)
    good = dict(zip(("a", "b", "c", "bias", "out"), arrays, strict=True), beta=0.5)
    refused = 0
    for _ in range(ROUNDS):
        call = damaged(rng, good, ("alpha", "beta", "bias", *SIZES_AND_PLANS))
        if (actual := outcome(backend, "matmul", call)) is None:
            refused += 1
        else:
            reference.assert_close(actual, reference.matmul(**meaning(call)), F32, describe(call))
    assert refused > ROUNDS // 4


def cache_call(operation):
    """A good call, and the arguments that it writes."""
    x, y, table = normals(F32, (2, 3, 2, 8), (2, 3, 2, 8), (9, 4))
    pool, scales = np.ones((4, 2, 2, 8), INT8), np.ones((4, 2, 2), F32)
    at, rope = np.array([[0, 7, 2], [5, 3, 1]]), foveal.Rope.standard(8)
    caches = {"k_cache": pool, "v_cache": pool.copy(), "k_scale": scales, "v_scale": scales.copy()}
    move = {"old_positions": at, "new_positions": at + 1}
    read, written = {
        "append": (
            {"k": x, "v": y, "slots": at, "positions": at + 1, "rope": rope},
            caches | {"q": x + 1},
        ),
        "rms_norm": ({"x": x, "weight": y[0, 0, 0], "residual": y}, {"out": x + 1, "total": y + 1}),
        "apply_rope": ({"x": x, "positions": at, "rope": rope}, {"out": y}),
        "move_keys": (move | {"slots": at.copy(), "rope": rope}, {"keys": pool, "k_scale": scales}),
        "rotary_embedding_k_fused": (
            {name: rows[0].copy() for name, rows in move.items()}
            | {"head_size": 8, "cos_sin_cache": table, "is_neox": True},
            {"key": x[0].copy()},
        ),
    }[operation]
    return read | written, list(written)


def run_between_bands(operation, call, written):
    """Whether it was accepted. No byte may change but those of `written`, and then only if so."""
    mirror = Mirror(HostMemory)
    try:
        getattr(foveal, operation)(**{name: mirror.put(value) for name, value in call.items()})
    except (TypeError, ValueError) as error:
        assert str(error).startswith(f"{operation}: "), describe(call)
        mirror.fetch()
        return False
    mirror.fetch(*(call[name] for name in written if isinstance(call[name], np.ndarray)))
    return True


@pytest.mark.parametrize(
    "operation", ["append", "apply_rope", "rms_norm", "move_keys", "rotary_embedding_k_fused"]
)
def test_cache_operations(operation):
    """What an accepted call computes is checked elsewhere; here, that strides do not change it."""
    rng, accepted = np.random.default_rng(0), 0
    for _ in range(12 * ROUNDS):
        good, written = cache_call(operation)
        call = damaged(rng, good, list(good))
        arrays = {name: x for name, x in call.items() if isinstance(x, np.ndarray)}
        plain = call | {name: x.copy() for name, x in arrays.items()}
        strided = call | {name: stored(rng, x, pick(rng, STORAGES)) for name, x in arrays.items()}
        verdicts = {run_between_bands(operation, one, written) for one in (plain, strided)}
        assert len(verdicts) == 1, describe(strided)
        accepted += verdicts.pop()
        for name in arrays:
            values = (one[name].astype(F32) for one in (strided, plain))
            np.testing.assert_allclose(*values, rtol=1e-2, atol=1e-5, err_msg=describe(strided))
    assert ROUNDS < accepted < 9 * ROUNDS


@pytest.mark.parametrize("operation", ["attention", "matmul"])
def test_views_of_one_buffer_are_refused_or_right(operation):
    rng, refused = np.random.default_rng(0), 0
    names, shape = {"attention": ("qkv", (2, 3, 2, 4)), "matmul": ("ab", (2, 4, 4))}[operation]

    def view(buffer):
        strides = [int(4 * pick(rng, (0, 1, 2, 4, 8, 16, 48, 50))) for _ in shape]
        dense = np.empty(shape, F32).strides
        return np.ndarray(shape, F32, buffer, 4 * rng.integers(200), pick(rng, (strides, dense)))

    for _ in range(12 * ROUNDS):
        (buffer,) = normals(F32, 700)
        before, inputs, out = buffer.copy(), {name: view(buffer) for name in names}, view(buffer)
        expected = getattr(reference, operation)(**inputs)
        try:
            getattr(foveal, operation)(**inputs, out=out)
        except ValueError as error:
            assert "out overlaps" in str(error)
            refused += 1
        else:
            reference.assert_close(out, expected[0] if operation == "attention" else expected, F32)
            offset = out.ctypes.data - buffer.ctypes.data
            np.ndarray(shape, F32, before, offset, out.strides)[...] = out
        np.testing.assert_array_equal(buffer, before)
    assert ROUNDS < refused < 11 * ROUNDS


@pytest.mark.parametrize("device", ["cpu", "h100", "a100", "max1550"])
def test_sizes_whose_products_overflow_are_refused_or_planned(device):
    rng, planned = np.random.default_rng(0), 0
    sizes = (1, 1, 1, 3, 64, 2**15, 2**16 + 1, 2**21, 2**28, 2**31, 2**32 + 1)

    def spec(*shape):
        return foveal.ArraySpec(shape, "float16", pick(rng, (None, [0] * (len(shape) - 1) + [1])))

    for index in range(12 * ROUNDS):
        batch, m, n, k = (pick(rng, sizes) for _ in range(4))
        options = {"device": device, "schedule": pick(rng, ("auto", "split_k", "stream_k"))}
        try:
            if index % 2:
                report = foveal.explain_matmul(spec(batch, m, k), spec(batch, k, n), **options)
            else:
                kv = spec(batch, n, 1, 64)
                report = foveal.explain_attention(spec(batch, m, k, 64), kv, kv, **options)
        except ValueError as error:
            assert re.search("^(attention: |matmul: |ArraySpec)|overflows 64 bits", str(error))
            continue
        planned += 1
        for one in report.candidates:
            assert min(one.tiles, one.workers, one.predicted_us) > 0, (batch, m, n, k, one)
        assert 0 <= report.workspace_bytes < 2**56, (batch, m, n, k)
    assert planned > ROUNDS
