"""Bad scales, weights and offsets get an error that names them, and nothing is written."""

import dataclasses

import numpy as np
import pytest

import foveal
from support.arrays import BF16, F32, FP8, INT8


def ones(*shape, dtype=F32):
    return np.ones(shape, dtype)


def packed(k=256, **changes):
    weights = foveal.pack_weights(ones(k, 6, dtype=INT8), scales=ones(2, 6))
    return dataclasses.replace(weights, **changes)


def with_entry(array, value):
    array[1, 2] = value
    return array


BAD_MATMUL = [
    (ValueError, "b_scale has shape [6]; expected a number, or", {"b_scale": ones(6)}),
    (ValueError, "b_scale has shape [4, 6]", {"b_scale": ones(4, 6)}),
    (ValueError, "b_scale has shape [1, 5]", {"b_scale": ones(1, 5)}),
    (ValueError, "a_scale has shape [2, 1]", {"a_scale": ones(2, 1)}),
    (ValueError, "a_scale is inf", {"a_scale": np.inf}),
    (TypeError, "a_scale has dtype int8", {"a_scale": ones(1, 1, dtype=INT8)}),
    (TypeError, "b has dtype int8; expected float8_e4m3fn", {"a": ones(3, 256, dtype=FP8)}),
    (TypeError, "b has dtype int32", {"b": ones(256, 6, dtype=np.int32)}),
    (ValueError, "b_zero is given, but b is not from pack_weights", {"b_zero": ones(1, 6)}),
    (ValueError, "activation is 'tanh'", {"activation": "tanh"}),
    (ValueError, "expected half the columns of a @ b", {"activation": "swiglu"}),
    (ValueError, "b has 5 columns", {"activation": "swiglu", "b": ones(256, 5, dtype=INT8)}),
    (ValueError, "b_scale is given, but b is a PackedWeights", {"b": packed(), "b_scale": 2}),
    (ValueError, "b has shape [128, 6]; expected 256 rows", {"b": packed(128)}),
    (ValueError, "b is packed in version 2", {"b": packed(version=2)}),
    (ValueError, "expected what pack_weights gives", {"b": packed(scales=ones(2, 17))}),
    (ValueError, "b_scale has shape [3, 6]", {"b": packed(scales=ones(3, 6))}),
    (ValueError, "b_zero has shape [1, 6]", {"b": packed(zeros=ones(1, 6))}),
    (TypeError, "a has dtype int8", {"a": ones(3, 256, dtype=INT8), "b": packed()}),
]
BAD_GROUPS = [
    (ValueError, "offsets[2] is 1; expected 2 to 3", {"offsets": np.array([0, 2, 1])}),
    (ValueError, "offsets[0] is -1", {"offsets": np.array([-1, 2, 3])}),
    (ValueError, "offsets[2] is 4294967299", {"offsets": np.array([0, 2, 2**32 + 3])}),
    (ValueError, "offsets has shape [2]; expected [groups + 1]", {"offsets": np.array([2, 3])}),
    (TypeError, "offsets has dtype float32", {"offsets": ones(3)}),
    (ValueError, "a has shape [1, 3, 256]; expected [rows, k]", {"a": ones(1, 3, 256, dtype=BF16)}),
    (ValueError, "b has shape [256, 6]; expected [groups, k, n]", {"b": packed()}),
    (ValueError, "b_scale has shape [3, 1, 6]", {"b_scale": ones(3, 1, 6)}),
    (ValueError, "bias has shape [3, 6]", {"bias": ones(3, 6)}),
]
BAD_WEIGHTS = [
    (ValueError, "codes[1, 2] is out of range", {"codes": with_entry(ones(64, 6, dtype=INT8), 16)}),
    (ValueError, "codes[1, 2] is out", {"codes": with_entry(ones(64, 6, dtype=np.uint8), 255)}),
    (ValueError, "codes[1, 2] is", {"codes": with_entry(ones(64, 6, dtype=np.uint64), 2**32)}),
    (ValueError, "zeros[1, 2] is out", {"zeros": with_entry(ones(2, 6, dtype=np.uint8), 200)}),
    (TypeError, "codes has dtype float32", {"codes": ones(64, 6)}),
    (ValueError, "codes has 48 rows", {"codes": ones(48, 6, dtype=INT8)}),
    (ValueError, "codes has shape [64]", {"codes": ones(64, dtype=INT8)}),
    (ValueError, "scales has shape [4, 6]; expected [k / group, n]", {"scales": ones(4, 6)}),
    (ValueError, "scales has shape [6, 2]", {"scales": ones(6, 2)}),
    (ValueError, "scales is required", {"scales": None}),
    (ValueError, "zeros has shape [1, 6]", {"zeros": ones(1, 6)}),
]
GOOD = {
    foveal.matmul: {"a": ones(3, 256, dtype=BF16), "b": ones(256, 6, dtype=INT8)},
    foveal.grouped_matmul: {
        "a": ones(3, 256, dtype=BF16),
        "b": ones(2, 256, 6, dtype=INT8),
        "offsets": np.array([0, 2, 3]),
    },
    foveal.pack_weights: {"codes": ones(64, 6, dtype=INT8), "scales": ones(2, 6)},
}


@pytest.mark.parametrize(
    ("operation", "error", "text", "changes"),
    [
        pytest.param(operation, *case, id=f"{operation.__name__}: {case[1]}")
        for operation, cases in zip(GOOD, (BAD_MATMUL, BAD_GROUPS, BAD_WEIGHTS), strict=True)
        for case in cases
    ],
)
def test_refusal(operation, error, text, changes):
    out = {} if operation is foveal.pack_weights else {"out": ones(3, 6)}
    with pytest.raises(error) as caught:
        operation(**GOOD[operation] | changes, **out)
    assert str(caught.value).startswith(f"{operation.__name__}: ")
    assert text in str(caught.value)
    assert all((array == 1).all() for array in out.values())


def test_offsets_are_checked_even_with_no_rows():
    with pytest.raises(ValueError, match=r"offsets\[1\] is 2; expected 0 to 0"):
        foveal.grouped_matmul(ones(0, 4), ones(1, 4, 4), np.array([0, 2]))


def test_a_forced_tile_may_not_overflow_the_count_of_tiles():
    a, b = foveal.ArraySpec((2**17, 8)), foveal.ArraySpec((8, 2**17))
    with pytest.raises(ValueError, match=r"more than 2\^30 tiles"):
        foveal.explain_matmul(a, b, tile=(1, 1), device="cpu")


def test_out_may_not_overlap_a_scale():
    out = ones(3, 6)
    with pytest.raises(ValueError, match="out overlaps b_scale"):
        foveal.matmul(**GOOD[foveal.matmul], b_scale=out[:1], out=out)


@pytest.mark.parametrize("device", ["h100", "a100"])
def test_what_an_nvidia_gpu_refuses(device):
    a, b = ones(3, 256, dtype=BF16), ones(256, 6, dtype=INT8)
    fractions = foveal.pack_weights(b, scales=ones(2, 6), zeros=ones(2, 6))
    for words, changes in {
        "no float32 a": {"a": ones(3, 256)},
        "changes along k only by blocks": {"b_scale": ones(256, 1)},
        "along k only by blocks": {"a_scale": ones(1, 256)},
        "only integer zeros": {"b": fractions},
        "each half is a multiple of 16": {"b": packed(), "activation": "swiglu"},
    }.items():
        with pytest.raises(ValueError, match=words):
            foveal.explain_matmul(**{"a": a, "b": b} | changes, device=device)


@pytest.mark.parametrize("device", ["mi300x", "max1550"])
def test_other_devices_refuse_with_the_reason(device):
    a, b = ones(3, 256, dtype=BF16), ones(256, 6, dtype=BF16)
    for form, changes in {
        "a 4-bit b": {"b": packed()},
        "an 8-bit b": {"b": b.astype(FP8)},
        "a_scale": {"a_scale": 2},
        "b_scale": {"b_scale": ones(1, 6)},
        "activation": {"activation": "swiglu"},
    }.items():
        with pytest.raises(ValueError, match=f"do not take {form}"):
            foveal.explain_matmul(**{"a": a, "b": b} | changes, device=device)
    with pytest.raises(ValueError, match="do not take grouped_matmul"):
        foveal.explain_grouped_matmul(a, b[None], np.array([0, 3]), device=device)
