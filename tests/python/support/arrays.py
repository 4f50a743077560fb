"""Random arrays, and the ways that one can lie in memory."""

import ml_dtypes
import numpy as np

from support.backends import unwritten

F16, BF16, F32 = np.float16, ml_dtypes.bfloat16, np.float32
FP8, E5M2, INT8 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, np.int8
DTYPES = {"f16": F16, "bf16": BF16, "f32": F32, "fp8": FP8, "e5m2": E5M2, "int8": INT8}
STORAGES = ("contiguous", "permuted", "transposed", "padded", "unaligned", "stepped", "reversed")


def normal(rng, shape, dtype=F32):
    return rng.standard_normal(shape, F32).astype(dtype)


def normals(dtype, *shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [normal(rng, shape, dtype) for shape in shapes]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def stored(rng, array, storage):
    """The same values under other strides, with NaN in the gaps."""
    rank = array.ndim
    if storage == "contiguous" or rank == 0:
        return array.copy()
    order, margin, step = list(range(rank)), 0, 1
    if storage == "permuted":  # The last axis stays contiguous.
        order[:-1] = rng.permutation(rank - 1)
    elif storage == "transposed":  # Another axis is contiguous.
        order.append(order.pop(rng.integers(max(rank - 3, 0), max(rank - 1, 1))))
    elif storage in ("padded", "unaligned"):
        margin = 16 if storage == "padded" else 1
    elif storage == "stepped":
        step = 2
    shape = [array.shape[axis] for axis in order]
    buffer = unwritten([*shape[:-1], shape[-1] * step + 3 * margin], array.dtype)
    view = buffer[..., margin : margin + shape[-1] * step : step].transpose(np.argsort(order))
    if storage == "reversed":
        view = np.flip(view, int(rng.integers(rank)))
    view[...] = array
    return view


def describe(arguments):
    """One line for each argument of a call, for a failure's message."""

    def show(value):
        if hasattr(value, "blocks"):
            return f"prepared {show(value.mask)}"
        if not isinstance(value, np.ndarray):
            return repr(value)
        strides = tuple(stride // value.itemsize for stride in value.strides)
        values = f" = {value.tolist()}" if value.size <= 8 and value.dtype.kind == "i" else ""
        return f"{value.dtype}{list(value.shape)}, strides {strides}{values}"

    return "\n".join(f"  {name}: {show(value)}" for name, value in arguments.items())
