"""Damaged calls get a clear error or a right result, and write nothing but their results."""

import numpy as np
import pytest

from support import reference
from support.arrays import DTYPES, F32, describe, normals, pick
from support.cases import draw_call, variants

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
