"""Seeded matmul calls over sizes, layouts, batches and epilogues."""

import numpy as np
import pytest

from support import reference
from support.arrays import BF16, DTYPES, F32, STORAGES, normal, normals, pick, stored
from support.backends import unwritten
from support.checks import SCHEDULES, check_matmul, every_plan

BATCHES = [
    ((), ()),
    ((3,), (3,)),
    ((2, 3), ()),
    ((), (2,)),
    ((2, 1), (1, 3)),
    ((), ()),
    ((2, 1, 2, 1), (3, 1, 2)),
]
ORDERS = ("nn", "nt", "tn", "tt", "odd")  # Row-major, column-major, or any strides.
EPILOGUES = ("plain", "plain", "bias", "c", "biascwide", "wide", "plain", "biasc")


def properties(seed):
    return ("bf16", "f16", "f32")[seed % 3], ORDERS[seed % 5], EPILOGUES[seed % 8]


def draw_call(seed, draw):
    dtype, order, epilogue = properties(seed)
    rng, dtype = np.random.default_rng([seed, draw]), DTYPES[dtype]
    sizes = (1, 8, 24, 64, 136, 264) if (seed + draw) % 4 else (1, 3, 17, 65, 129, 250)
    m, n, k = pick(rng, sizes), pick(rng, sizes), pick(rng, (*sizes, 520, 1032))
    a_batch, b_batch = BATCHES[(seed + draw) % len(BATCHES)]
    a, b = normal(rng, (*a_batch, m, k), dtype), normal(rng, (*b_batch, k, n), dtype)
    shape = (*np.broadcast_shapes(a_batch, b_batch), m, n)
    out = unwritten(shape, F32 if "wide" in epilogue else dtype)
    if order == "odd":
        a, b, out = (stored(rng, array, pick(rng, STORAGES)) for array in (a, b, out))
    else:
        a, b = (x.mT.copy().mT if how == "t" else x for x, how in zip((a, b), order, strict=True))
    call = {"a": a, "b": b, "out": out, "alpha": pick(rng, (1.0, -0.5, k**-0.5))}
    if "bias" in epilogue:
        call["bias"] = normal(rng, n, pick(rng, (dtype, F32)))
    if "c" in epilogue:
        c = normal(rng, pick(rng, (shape, (m, n), (m, 1))), pick(rng, (dtype, F32)))
        call.update(c=stored(rng, c, pick(rng, STORAGES)), beta=2.5)
    return call


def name_of(seed):
    return "-".join([f"{seed:03}", *properties(seed)])


@pytest.mark.parametrize("seed", range(24), ids=name_of)
def test_sweep(backend, seed):
    unordered = {"schedule": "stream_k", "deterministic": False}
    for draw in range(4 if backend.is_cpu else 1):
        check_matmul(backend, **draw_call(seed, draw), plans=({}, *SCHEDULES, unordered))


@pytest.mark.full
@pytest.mark.backends("cpu")
@pytest.mark.parametrize("seed", range(24, 400), ids=name_of)
def test_long_sweep(backend, seed):
    check_matmul(backend, **draw_call(seed, 0), plans=({}, *SCHEDULES))


@pytest.mark.parametrize("m", [392, 9], ids=["tall", "skinny"])
def test_every_tile_and_schedule(backend, m):
    a, w = normals(BF16, (m, 1096), (520, 1096))
    check_matmul(backend, a, w.T, plans=every_plan(backend, a, w.T))


@pytest.mark.parametrize("deterministic", [True, False], ids=["ordered", "unordered"])
def test_out_may_be_c(backend, deterministic):
    a, w, c, bias = normals(BF16, (130, 2048), (136, 2048), (130, 136), (136,))
    terms = {"alpha": 0.02, "beta": -1.5, "bias": bias}
    expected = reference.matmul(a, w.T, c=c, **terms)
    for schedule in SCHEDULES:
        out = c.copy()
        backend.matmul(a, w.T, c=out, out=out, deterministic=deterministic, **terms, **schedule)
        reference.assert_close(out, expected, BF16)


def test_c_is_not_read_when_beta_is_zero(backend):
    a, w = normals(BF16, (40, 64), (24, 64))
    check_matmul(backend, a, w.T, c=unwritten((40, 24), BF16))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((8, 0), (0, 16)),
        ((0, 8), (8, 16)),
        ((0, 8, 8), (8, 16)),
        ((64,), (2, 64, 16)),
        ((2, 8, 64), (64,)),
        ((64,), (64,)),
    ],
    ids=str,
)
def test_empty_axes_and_vectors(backend, a, b):
    check_matmul(backend, *normals(BF16, a, b), plans=({}, *SCHEDULES))


def test_bits_repeat(backend):
    a, w = normals(BF16, (130, 4096), (136, 4096))
    for schedule in SCHEDULES:
        first, *others = (backend.matmul(a, w.T, **schedule) for _ in range(3))
        for out in others:
            reference.assert_same_bits(out, first)
