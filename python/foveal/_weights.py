"""4-bit weights, packed once for `matmul` and `grouped_matmul`."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from foveal import _core
from foveal._frameworks import dtype_name


@dataclass(frozen=True, eq=False)
class PackedWeights:
    """What `pack_weights` gives. Pass it as `b`. To store it, store all four fields."""

    codes: Any
    scales: Any
    zeros: Any
    version: int

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the codes before packing."""
        return (*self.codes.shape[:-3], 32 * self.codes.shape[-2], self.scales.shape[-1])


def with_arrays(weights: PackedWeights, change: Callable[[Any], Any]) -> PackedWeights:
    zeros = None if weights.zeros is None else change(weights.zeros)
    return PackedWeights(change(weights.codes), change(weights.scales), zeros, weights.version)


def spread(operation: str, given: dict[str, Any]) -> dict[str, Any]:
    """A call's arguments, with a PackedWeights as the keywords that it stands for."""
    b = given.get("b")
    if not isinstance(b, PackedWeights):
        return given
    for name in ("b_scale", "b_zero", "b_packing"):
        if given.get(name) is not None and (name != "b_packing" or given[name] != 0):
            raise ValueError(
                f"{operation}: {name} is given, but b is a PackedWeights, which has its own"
            )
    return given | {"b": b.codes, "b_scale": b.scales, "b_zero": b.zeros, "b_packing": b.version}


@functools.cache
def _register_with_jax() -> None:
    """So that jit and vmap can take the weights as an argument."""
    register = sys.modules["jax"].tree_util.register_dataclass
    register(PackedWeights, ["codes", "scales", "zeros"], ["version"])


def _signed(array: Any) -> Any:
    """The extension has int8, int32 and int64. Whatever wraps round is still out of range."""
    name = dtype_name(getattr(array, "dtype", ""))
    if not name.startswith(("int", "uint")) or name in ("int8", "int32", "int64"):
        return array
    wanted = "int8" if name == "uint8" and 0 not in array.shape and array.max() < 128 else "int32"
    wanted = "int64" if name in ("uint32", "uint64") else wanted
    if hasattr(array, "astype"):
        return array.astype(wanted)
    return array.to(getattr(sys.modules["torch"], wanted))


def pack_weights(codes: Any, *, scales: Any, zeros: Any = None) -> PackedWeights:
    """Packs 4-bit weights, whose true values are (code - zero) * scale. All three are copied.

    Args:
        codes: Integers from 0 to 15, [k, n] or [groups, k, n]. k is a multiple of 32.
        scales: [k / group, n], for a group of 32, 64, 128 or k rows.
        zeros: Integers or floats of the same shape. The default is 8.
    """
    if "jax" in sys.modules:
        _register_with_jax()
    return PackedWeights(*_core.pack_weights(_signed(codes), scales, _signed(zeros)))
