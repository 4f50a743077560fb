"""Dropout: its pattern, and what it refuses."""

import functools

import numpy as np
import pytest

import foveal
from support.arrays import BF16, F32, normals
from support.cases import draw_call, variants
from support.checks import SCHEDULES, check_attention, every_plan
from support.reference import assert_same_bits, dropout_factors


@pytest.mark.backends("cpu", "cuda")
@pytest.mark.parametrize("variant", list(variants(range(14))), ids=str)
def test_with_every_other_option(backend, variant):
    check_attention(backend, **draw_call(variant, 0), dropout=0.3, seed=variant.seed - 5)


@pytest.mark.backends("cpu", "cuda")
@pytest.mark.parametrize("q_len", [70, 1])
def test_the_pattern_is_the_same_for_every_tile_and_schedule(backend, q_len):
    q, k, v = normals(BF16, (2, q_len, 4, 16), *[(2, 300, 2, 16)] * 2)
    options = {"causal": True, "dropout": 0.5, "seed": 2**62 + 1}
    plans = [*every_plan(backend, q, k, v, **options), *SCHEDULES]
    plans += [{"tile": (2, 40)}] * backend.is_cpu
    check_attention(backend, q, k, v, **options, plans=plans)


def test_a_plan_takes_its_seed_from_an_array():
    q, k, v = normals(F32, *[(1, 20, 2, 8)] * 3)
    plan = foveal.plan_attention(q, k, v, dropout=0.5, seed=np.array(0))
    results = [plan(q, k, v, seed=np.array(seed)) for seed in (7, 8)]
    for seed, result in zip((7, 8), results, strict=True):
        assert_same_bits(result, foveal.attention(q, k, v, dropout=0.5, seed=seed))
    assert not np.allclose(*results)


def test_draws_are_fair_and_independent():
    shape = (2, 2, 4, 128, 256)  # The seed and the four indices.
    draws = [dropout_factors(0.5, s, b, *shape[2:4], range(256)) for s in (0, 1) for b in (0, 1)]
    signs = np.reshape(draws, shape) - 1
    noise = signs.size**-0.5
    assert abs(signs.mean()) < 4 * noise
    for axis in range(5):
        assert abs((signs * np.roll(signs, 1, axis)).mean()) < 6 * noise
    rows = signs.reshape(-1, 256)
    for matrix in (rows, rows.T):  # No two rows are alike, nor two keys.
        products = (matrix @ matrix.T)[np.triu_indices(len(matrix), 1)] / matrix.shape[1] ** 0.5
        assert abs(products.std() - 1) < 0.02 and abs(products).max() < 6


@pytest.mark.parametrize(
    ("error", "words", "options"),
    [
        (ValueError, "dropout is 1; expected", {"dropout": 1.0, "seed": 0}),
        (ValueError, "dropout is -0.1", {"dropout": -0.1, "seed": 0}),
        (ValueError, "dropout is nan", {"dropout": np.nan, "seed": 0}),
        (ValueError, "dropout needs a seed", {"dropout": 0.1}),
        (ValueError, "with key_indices", {"dropout": 0.1, "key_indices": np.zeros((1, 2, 1), int)}),
        (ValueError, "seed has shape", {"dropout": 0.1, "seed": np.arange(2)}),
        (TypeError, "seed has dtype float32", {"dropout": 0.1, "seed": np.ones((), F32)}),
        (TypeError, "seed is 1.5", {"dropout": 0.1, "seed": 1.5}),
    ],
)
def test_bad_arguments(error, words, options):
    with pytest.raises(error, match=words):
        foveal.attention(*normals(F32, *[(1, 2, 1, 4)] * 3), **options)


@pytest.mark.parametrize("device", foveal.device_model_names())
def test_only_the_kernels_that_have_it_are_planned(device):
    x, backend = foveal.ArraySpec((1, 64, 2, 64)), foveal.device_model(device).backend
    explain = functools.partial(
        foveal.explain_attention, x, x, x, device=device, dropout=0.1, seed=0
    )
    if backend in ("hopper", "cuda"):
        assert {one.kernel for one in explain().candidates} == {"ampere_attention"}
    else:
        with pytest.raises(ValueError, match="do not take dropout"):
            explain()
