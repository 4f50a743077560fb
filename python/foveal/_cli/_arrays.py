"""Moves NumPy arrays to a device and back, through torch if it is a GPU."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

DTYPES: dict[str, Any] = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}


def to_device(array: NDArray[Any], device: str) -> Any:
    if device == "cpu":
        return array
    import torch

    # torch reads no array of ml_dtypes, so all cross as integers of their size.
    bits = torch.from_numpy(array.view(f"i{array.itemsize}"))
    return bits.to(device).view(getattr(torch, array.dtype.name))


def to_host(array: Any) -> NDArray[Any]:
    if isinstance(array, np.ndarray):
        return array
    import torch

    bits: NDArray[Any] = array.view(getattr(torch, f"int{8 * array.itemsize}")).cpu().numpy()
    return bits.view(str(array.dtype).removeprefix("torch."))


def wait_for(device: str) -> None:
    if device != "cpu":
        import torch

        torch.cuda.synchronize(device)
