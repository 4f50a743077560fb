"""What the planner would do on a device that need not be present."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from foveal import _core
from foveal._core import DeviceModel, PlanReport
from foveal._frameworks import dtype_name
from foveal._mask import PreparedMask, blocks_shape
from foveal._tracer import Traced
from foveal._weights import PackedWeights, with_arrays


class ArraySpec(NamedTuple):
    """Stands for an array that is only planned for. Strides count elements; None is row-major."""

    shape: Sequence[int]
    dtype: Any = "bfloat16"
    strides: Sequence[int] | None = None


def prepared_spec(mask: ArraySpec) -> PreparedMask:
    """Stands for what `prepare_mask` gives."""
    return PreparedMask(mask, ArraySpec(blocks_shape(mask.shape), "int8"))


def _view_of(spec: ArraySpec) -> Any:
    """It has the spec's layout and no memory behind it, and therefore must never be read."""
    shape, strides = tuple(spec.shape), spec.strides
    if strides is None:
        strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    dtype = np.dtype(dtype_name(spec.dtype))
    # as_strided cannot describe the dtypes of ml_dtypes, so they go through it as plain bytes.
    element = np.empty(16, f"V{dtype.itemsize}")
    bytes_apart = [stride * dtype.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(element, shape, bytes_apart).view(dtype)


def _stand_in(value: Any) -> Any:
    if isinstance(value, PreparedMask):
        return PreparedMask(*map(_stand_in, value))
    if isinstance(value, PackedWeights):
        return with_arrays(value, _stand_in)
    if isinstance(value, Traced):
        return value._replace(arrays=list(map(_stand_in, value.arrays)))
    try:
        return _view_of(value) if isinstance(value, ArraySpec) else value
    except (TypeError, ValueError, OverflowError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{value} describes no array: {error}") from None


def planning_arguments(
    device: Any, arrays: Sequence[Any], options: dict[str, Any]
) -> tuple[DeviceModel, tuple[Any, ...], dict[str, Any]]:
    model = device if isinstance(device, DeviceModel) else _core.device_model(str(device))
    named = {name: _stand_in(value) for name, value in options.items()}
    return model, tuple(map(_stand_in, arrays)), named


def explain_attention(
    q: Any, k: Any, v: Any, *, device: str | DeviceModel, **options: Any
) -> PlanReport:
    """The plan for `attention(q, k, v, **options)` on `device`. Any array may be an ArraySpec."""
    return _core.explain_attention(*planning_arguments(device, (q, k, v), options))


def explain_matmul(a: Any, b: Any, *, device: str | DeviceModel, **options: Any) -> PlanReport:
    """The plan for `matmul(a, b, **options)` on `device`. Any array may be an ArraySpec."""
    return _core.explain_matmul(*planning_arguments(device, (a, b), options))


def explain_grouped_matmul(
    a: Any, b: Any, offsets: Any, *, device: str | DeviceModel, **options: Any
) -> PlanReport:
    """The same for `grouped_matmul`. The offsets are not read."""
    return _core.explain_grouped_matmul(*planning_arguments(device, (a, b, offsets), options))
