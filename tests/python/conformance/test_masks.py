"""Prepared masks: their blocks, and attention that skips by them."""

import numpy as np
import pytest

import foveal
from support import reference
from support.arrays import BF16, DTYPES, STORAGES, normal, normals, stored
from support.backends import unwritten
from support.checks import SCHEDULES, check_attention, every_plan
from support.memory import Mirror

ADMITS_SOME, CHANGES_SOME = 1, 2


def prepared(backend, mask):
    sizes = [
        size if stride else min(size, 1)
        for size, stride in zip(mask.shape, mask.strides, strict=True)
    ]
    blocks = unwritten([*sizes[:-2], *(-(-size // 64) for size in sizes[-2:])], np.int8)
    mirror = Mirror(backend.memory)
    foveal.prepare_mask(mirror.put(mask), blocks=mirror.put(blocks))
    mirror.fetch(blocks)
    return foveal.PreparedMask(mask, blocks)


def pattern(name, q_len, kv_len):
    """[2, heads or 1, q_len, kv_len]"""
    rng = np.random.default_rng(0)
    position, key = np.arange(kv_len - q_len, kv_len)[:, None], np.arange(kv_len)
    if name == "sparse":
        chosen = rng.random((2, 4, q_len // 64 + 1, kv_len // 64 + 1)) < 0.3
        return chosen.repeat(64, 2).repeat(64, 3)[..., :q_len, :kv_len].copy()
    documents = [np.searchsorted(ends, key) for ends in ([150, 170, 600], [511])]
    masks = {
        "causal": [key <= position] * 2,
        "prefix": [(key <= position) | (key < length) for length in (500, 64)],
        "document": [(key <= position) & (owner == owner[position]) for owner in documents],
    }
    return np.array(masks[name])[:, None]


def additive(admitted, dtype):
    """With a bias on a few keys, so that some blocks hide nothing and still must be read."""
    bias = np.where(np.arange(admitted.shape[-1]) % 200 == 7, 2.0, -0.0)
    return np.where(admitted, bias, -np.inf).astype(dtype)


@pytest.mark.parametrize("dtype", ["bool", "f16", "bf16", "f32"])
def test_blocks_say_what_they_admit_and_change(backend, dtype):
    rng = np.random.default_rng(0)
    admitted = pattern("sparse", 130, 321)
    admitted[1, 2, 129, 320] ^= True
    admitted[0, 1, 63, 64] ^= True
    mask = admitted if dtype == "bool" else additive(admitted, DTYPES[dtype])

    def any_in_block(values):
        padded = np.pad(values, [(0, 0), (0, 0), (0, 62), (0, 63)])
        return padded.reshape(2, 4, 3, 64, 6, 64).any((3, 5))

    changes = ~admitted if dtype == "bool" else mask != 0
    expected = ADMITS_SOME * any_in_block(admitted) + CHANGES_SOME * any_in_block(changes)
    for storage in STORAGES:
        np.testing.assert_array_equal(
            prepared(backend, stored(rng, mask, storage)).blocks, expected
        )
    shared = np.broadcast_to(mask[:, 1:2], mask.shape)
    np.testing.assert_array_equal(prepared(backend, shared).blocks, expected[:, 1:2])


@pytest.mark.parametrize("q_len", [333, 5], ids=["prefill", "decode"])
@pytest.mark.parametrize("kind", ["boolmask", "addmask"])
@pytest.mark.parametrize("name", ["causal", "prefix", "document", "sparse"])
def test_patterns(backend, name, kind, q_len):
    q, k, v = normals(BF16, (2, q_len, 4, 64), *[(2, 720, 2, 64)] * 2)
    admitted = pattern(name, q_len, 720)
    mask = prepared(backend, admitted if kind == "boolmask" else additive(admitted, BF16))
    check_attention(backend, q, k, v, mask=mask, plans=({}, *SCHEDULES))


def test_every_tile_and_schedule_with_other_options(backend):
    q, k, v = normals(BF16, (2, 333, 4, 128), *[(2, 720, 2, 128)] * 2)
    options = {
        "mask": prepared(backend, pattern("sparse", 333, 720)),
        "causal": True,
        "kv_starts": np.array([0, 37]),
        "kv_lens": np.array([700, 500]),
    }
    check_attention(backend, q, k, v, **options, plans=every_plan(backend, q, k, v, **options))


@pytest.mark.parametrize("shape", [(), (720,), (333, 1), (2, 1, 1, 720), (4, 1, 1)], ids=str)
def test_a_prepared_mask_broadcasts(backend, shape):
    q, k, v = normals(BF16, (2, 333, 4, 64), *[(2, 720, 2, 64)] * 2)
    mask = np.array(normal(np.random.default_rng(0), shape) > -0.5)
    mask.reshape(-1)[64:400] = False
    check_attention(backend, q, k, v, mask=prepared(backend, mask))


def test_a_prepared_mask_over_many_keys(backend):
    keys = 70_000
    q, k, v = normals(BF16, (1, 70, 1, 128), *[(1, keys, 1, 128)] * 2)
    mask = np.zeros((70, keys), bool)
    mask[:, 100:300] = mask[:40, 30_000:30_100] = mask[10:, -500:] = True
    check_attention(backend, q, k, v, mask=prepared(backend, mask), schedule="data_parallel")


def test_hidden_blocks_are_skipped(backend):
    """NaN in them would spoil the result, as it may under a mask that is not prepared."""
    q, k, v = normals(BF16, (1, 256, 2, 64), *[(1, 2048, 2, 64)] * 2)
    mask = np.tile(np.arange(2048) < 300, (256, 1))
    expected = reference.attention(q, k, v, mask=mask)
    v[:, 1024:] = np.nan
    actual = backend.attention(q, k, v, mask=prepared(backend, mask))
    reference.assert_attention_close(actual, expected, BF16, backend.describe_last_plan())


def test_blocks_of_another_mask_are_refused():
    q, mask = np.zeros((1, 100, 1, 8), np.float32), np.ones((100, 100), bool)
    other = foveal.prepare_mask(mask[:1]).blocks
    with pytest.raises(ValueError, match=r"mask_blocks has shape \[1, 2\]; expected .* \[2, 2\]"):
        foveal.attention(q, q, q, mask=foveal.PreparedMask(mask, other))
    with pytest.raises(ValueError, match=r"prepare_mask: blocks has shape \[1, 2\]"):
        foveal.prepare_mask(mask, blocks=other)
    with pytest.raises(TypeError, match="prepare_mask: mask has dtype int32"):
        foveal.prepare_mask(mask.astype(np.int32))
