"""Each build of Hopper's kernel for quantised and grouped products, under each schedule."""

import numpy as np
import pytest

import foveal
from support import reference
from support.arrays import BF16, F16, F32, FP8, INT8, normal, pick
from support.backends import unwritten
from support.checks import SCHEDULES

pytestmark = pytest.mark.backends("hopper")

# The dtypes of a and b, and the rows and columns that an entry of each one's scale covers.
WHOLE = 1 << 20
FORMS = {
    "fp8 by tensor": (FP8, FP8, (WHOLE, WHOLE), (WHOLE, WHOLE)),
    "fp8 by row and column": (FP8, FP8, (1, WHOLE), (WHOLE, 1)),
    "fp8 by block": (FP8, FP8, (1, 128), (128, 128)),
    "fp8 by run": (FP8, FP8, (1, 128), (128, 1)),
    "int8 weights": (BF16, INT8, None, (WHOLE, 1)),
    "fp8 weights by block": (F16, FP8, None, (128, 128)),
    "int4": (BF16, "int4", None, (128, 1)),
    "int4 with zeros": (F16, "int4", (1, WHOLE), (128, 1)),
    "floats": (BF16, BF16, None, (128, 1)),
    "floats by rows": (F16, F16, (1, WHOLE), None),
}


def scale_for(rng, shape, block):
    if block is None:
        return None
    entries = (*shape[:-2], -(-shape[-2] // block[0]), -(-shape[-1] // block[1]))
    return rng.uniform(0.5, 2, entries).astype(pick(rng, (F32, BF16)))


def draw_call(rng, form, a_shape, b_shape):
    """The arguments, and those of the reference."""
    a_dtype, b_dtype, a_block, b_block = FORMS[form]
    call = {"a": normal(rng, a_shape, a_dtype), "a_scale": scale_for(rng, a_shape, a_block)}
    call["alpha"] = a_shape[-1] ** -0.5 / (64 if b_dtype == INT8 else 1)
    scale = scale_for(rng, b_shape, b_block)
    if b_dtype == "int4":
        codes, rows = rng.integers(0, 16, b_shape), np.arange(b_shape[-2]) // 128
        zeros = rng.integers(0, 17, scale.shape) if "zeros" in form else None
        true = (codes - (8 if zeros is None else zeros[..., rows, :])) * scale[..., rows, :].astype(
            F32
        )
        packed = foveal.pack_weights(codes, scales=scale, zeros=zeros)
        return call | {"b": packed}, call | {"b": true}
    b = rng.integers(-128, 128, b_shape, INT8) if b_dtype == INT8 else normal(rng, b_shape, b_dtype)
    call |= {"b": b if "by rows" in form else b.mT.copy().mT, "b_scale": scale}
    return call, call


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
