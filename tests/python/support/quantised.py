"""Quantised products in the forms that models have."""

import numpy as np

import foveal
from support.arrays import BF16, F16, F32, FP8, INT8, normal, pick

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
