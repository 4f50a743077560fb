"""The short names that the command line and the benchmarks give to dtypes."""

from typing import Any

import ml_dtypes
import numpy as np

from foveal._frameworks import dtype_name

DTYPES: dict[str, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "i8": np.dtype(np.int8),
    "bool": np.dtype(np.bool_),
}
FLOATS = ("bf16", "f16", "f32")
QUANTISED = ("e4m3", "e5m2", "i8")

_SPELLINGS = {dtype.name: short for short, dtype in DTYPES.items()}
_SPELLINGS |= {"fp32": "f32", "fp16": "f16", "fp8": "e4m3"}


def short_name(dtype: Any) -> str:
    """The key in DTYPES for any usual spelling. An unknown name stays as it is, in lower case."""
    name = dtype_name(dtype).casefold()
    return _SPELLINGS.get(name, name)
