"""Each build of Hopper's kernel for quantised and grouped products, under each schedule."""

import numpy as np
import pytest

from support import reference
from support.arrays import BF16, F16, F32, FP8, normal
from support.backends import unwritten
from support.checks import SCHEDULES
from support.quantised import FORMS, draw_call

pytestmark = pytest.mark.backends("hopper")


def check_tiles(backend, operation, call, meaning, terms, tiles):
    expected = getattr(reference, operation)(**meaning, **terms)
    out = unwritten(expected.shape, BF16 if call["a"].itemsize == 1 else call["a"].dtype)
    for rows, blocks in tiles:
        columns = blocks * (64 if terms.get("activation") == "swiglu" else 128)
        for plan in (*SCHEDULES, {"schedule": "stream_k", "compute_units": 6}):
            out[...] = np.nan
            getattr(backend, operation)(**call, **terms, **plan, tile=(rows, columns), out=out)
            reference.assert_close(out, expected, out.dtype, backend.describe_last_plan())


def tallest(form):
    return 256 if FORMS[form][0] == FORMS[form][1] else 128


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("m", [3, 300])
def test_tiles(backend, form, m):
    rng = np.random.default_rng(m)
    call, meaning = draw_call(rng, form, (m, 1312), (1312, 328))
    terms = {"bias": normal(rng, 328, BF16)}
    tiles = (
        ((8, 1), (32, 1), (tallest(form), 2)) if m == 3 else ((16, 1), (128, 1), (tallest(form), 2))
    )
    check_tiles(backend, "matmul", call, meaning, terms, tiles)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("layers", [2, 3])
def test_a_cluster_splits_k(backend, form, layers):
    rng = np.random.default_rng(layers)
    call, meaning = draw_call(rng, form, (150, 1312), (1312, 328))
    plan = {"schedule": "split_k", "splits": layers, "tile": (32 if layers == 2 else 128, 128)}
    variants = [one.variant for one in backend.explain(**call, **plan).candidates]
    chosen = next(i for i, text in enumerate(variants) if text.endswith(f"among {layers}"))
    actual = backend.matmul(**call, **plan, candidate=chosen)
    reference.assert_close(actual, reference.matmul(**meaning), actual.dtype)


@pytest.mark.parametrize("form", FORMS)
def test_a_batch_with_an_epilogue(backend, form):
    rng = np.random.default_rng(0)
    call, meaning = draw_call(rng, form, (2, 70, 384), (2, 384, 288))
    activation = "gelu" if "by rows" in form else "swiglu"
    terms = {"activation": activation, "bias": normal(rng, 288), "c": normal(rng, (70, 288), F16)}
    check_tiles(backend, "matmul", call, meaning, terms | {"beta": 0.5}, ((64, 1), (128, 1)))


@pytest.mark.parametrize("form", FORMS)
def test_groups(backend, form):
    rng = np.random.default_rng(0)
    offsets = np.cumsum([3, 0, 1, 290, 0, 64, 130, 7])
    call, meaning = draw_call(rng, form, (offsets[-1] + 2, 640), (7, 640, 160))
    terms = {"offsets": offsets, "bias": normal(rng, (7, 160))}
    check_tiles(backend, "grouped_matmul", call, meaning, terms, ((16, 1), (tallest(form), 1)))


@pytest.mark.parametrize("rows", [64, 256])
@pytest.mark.parametrize("dtype", [BF16, F16, F32])
def test_long_e4m3_sums_of_one_sign_keep_their_accuracy(backend, rows, dtype):
    rng = np.random.default_rng(0)
    a, w = (rng.uniform(0, 2, (size, 32768)).astype(FP8) for size in (256, 128))
    actual = backend.matmul(a, w.T, tile=(rows, 128), schedule="data_parallel", out_dtype=dtype)
    reference.assert_close(actual, reference.matmul(a, w.T), BF16 if dtype == BF16 else F16)
